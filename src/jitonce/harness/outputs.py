"""The outputs of a variant's steps: kept on disk, and compared with another's."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

Output = dict[str, np.ndarray]  # by path in the pytree

# For a scenario that sets none. GPUs multiply float32 matrices with 10 bits of mantissa, and sum in
# an order that varies.
TOLERANCES = {"cpu": 1e-4, "gpu": 1e-2}


def append(output: Output, file: IO[bytes]) -> None:
    """Writes one step's output as built-in types, since its reader may have another NumPy."""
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


def differences(reference: Path, candidate: Path, tolerance: float, whose: str) -> dict[str, str]:
    """Describes, by pytree path, where the candidate first differs from the reference.

    `whose` is the reference's name in those messages.
    """
    found: dict[str, str] = {}
    for step, (theirs, ours) in enumerate(zip(_stored(reference), _stored(candidate))):
        if theirs.keys() != ours.keys():
            text = f"returns {', '.join(ours)} where {whose} returns {', '.join(theirs)}"
            found.setdefault("", f"step {step} {text}")
        for path in (path for path in theirs if path in ours and path not in found):
            (kind, expected), (our_kind, array) = theirs[path], ours[path]
            if our_kind != kind:
                found[path] = f"step {step}: {path} is {our_kind} where {whose}'s is {kind}"
            elif problem := _compare(expected, array, tolerance, whose):
                found[path] = f"step {step}: {path} {problem}"
    return found


def unseeded(whose: str) -> str:
    """Returns the advice for a variant whose outputs differ from run to run."""
    return f"two runs of {whose} differ, so seed its inputs"


def all_nan(stored: Path) -> str | None:
    """Names the first output that is all NaN, since anything that overflows would agree with it."""
    for step, output in enumerate(_stored(stored)):
        for path, (_, array) in output.items():
            if array.size and np.isnan(array).all():
                return f"step {step}: {path}"
    return None


def _compare(expected: np.ndarray, found: np.ndarray, tolerance: float, whose: str) -> str | None:
    if expected.dtype.kind in "biu":
        close = expected == found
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
