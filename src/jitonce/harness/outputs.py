"""The outputs of a variant's steps: kept on disk, and compared with another's."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

Output = dict[str, np.ndarray]  # by path in the pytree

# GPUs multiply float32 matrices with 10 bits of mantissa, and sum in an order that varies.
GPU_TOLERANCE = 1e-2


def append(output: Output, file: IO[bytes]) -> None:
    """Writes built-in types only, since whoever reads them may have another NumPy."""
    plain = {}
    for path, array in output.items():
        data = _native(array)
        plain[path] = str(array.dtype), data.dtype.str, array.shape, data.tobytes()
    pickle.dump(plain, file, protocol=4)


def _native(array: np.ndarray) -> np.ndarray:
    if array.dtype.names:  # JAX's float0, the gradient of an integer, which holds nothing
        return np.zeros(array.shape)
    return array if issubclass(array.dtype.type, (np.number, np.bool_)) else array.astype(float)


def _stored(path: Path) -> Iterator[dict[str, tuple[str, np.ndarray]]]:
    with path.open("rb") as file:
        while file.peek(1):
            yield {
                name: (f"{dtype}{list(shape)}", np.frombuffer(data, stored_as))
                for name, (dtype, stored_as, shape, data) in pickle.load(file).items()
            }


def difference(reference: Path, candidate: Path, tolerance: float, whose: str) -> str | None:
    """The first way in which the candidate's outputs differ from those of `whose`, if any."""
    for step, (expected, found) in enumerate(zip(_stored(reference), _stored(candidate))):
        if expected.keys() != found.keys():
            ours, theirs = ", ".join(found), ", ".join(expected)
            return f"step {step} returns {ours} where {whose} returns {theirs}"
        for path, (kind, array) in expected.items():
            if found[path][0] != kind:
                return f"step {step}: {path} is {found[path][0]} where {whose}'s is {kind}"
            if problem := _compare(array, found[path][1], tolerance, whose):
                return f"step {step}: {path} {problem}"
    return None


def _compare(expected: Any, found: Any, tolerance: float, whose: str) -> str | None:
    if expected.dtype.kind in "biu":
        close = expected == found
    elif expected.size and np.isnan(expected).all():
        return f"is all NaN in {whose}, so nothing can agree with it"
    else:
        expected, found = expected.astype(np.complex128), found.astype(np.complex128)
        # Relative to the array's scale: a sum that cancels is as uncertain as its largest term.
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        close = np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    if np.all(close):
        return None
    first = np.argmin(close)
    ours, theirs = (np.real_if_close(array.flat[first]) for array in (found, expected))
    return f"holds {ours:.7g} where {whose}'s holds {theirs:.7g}"
