"""The outputs of a variant's steps: kept on disk, and compared with naive's."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

Output = dict[str, np.ndarray]  # by path in the pytree

# GPUs multiply float32 matrices with 10 bits of mantissa, and sum in an order that varies.
GPU_TOLERANCE = 1e-2


def append(output: Output, file: IO[bytes]) -> None:
    pickle.dump(output, file)


def _stored(path: Path) -> Iterator[Output]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def difference(reference: Path, candidate: Path, tolerance: float) -> str | None:
    """The first way in which the candidate's outputs differ from the reference's, if any."""
    for step, (expected, found) in enumerate(zip(_stored(reference), _stored(candidate))):
        if expected.keys() != found.keys():
            return (
                f"step {step} returns {', '.join(found)} where naive returns {', '.join(expected)}"
            )
        for path in expected:
            if problem := _compare(expected[path], found[path], tolerance):
                return f"step {step}: {path} {problem}"
    return None


def _compare(expected: Any, found: Any, tolerance: float) -> str | None:
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return (
            f"is {found.dtype}{list(found.shape)} "
            f"where naive's is {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind in "biu":
        close = expected == found
    elif expected.size and np.isnan(expected).all():
        return "is all NaN in naive, so nothing can agree with it"
    else:
        expected, found = expected.astype(np.complex128), found.astype(np.complex128)
        # Relative to the array's scale: a sum that cancels is as uncertain as its largest term.
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        close = np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    if np.all(close):
        return None
    first = np.argmin(close)
    ours, theirs = (np.real_if_close(array.flat[first]) for array in (found, expected))
    return f"holds {ours:.7g} where naive's holds {theirs:.7g}"
