"""What is needed of Equinox, Flax and NumPyro, without importing any."""

import dataclasses
import sys
from collections.abc import Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from jitonce._caching import by_class
from jitonce._origin import module_name_of


@by_class
def equinox_fields(cls: type) -> dict[str, bool] | None:
    """Field name -> whether it is static, if `cls` is an Equinox module."""
    for base in cls.__mro__:
        if base.__name__ == "Module" and module_name_of(base).startswith("equinox"):
            return {f.name: bool(f.metadata.get("static")) for f in dataclasses.fields(cls)}
    return None


def equinox_error(callback: Any) -> tuple[CodeType, tuple[str, ...], Sequence[str | bytes]] | None:
    """The code, messages and stack of one of `error_if`'s callbacks, as JAX has wrapped it.

    The stack has the innermost frame first. It has a string for a frame, and bytes for a call of
    `filter_jit`.
    """
    is_wrapper = type(callback).__name__ == "_FlatCallback"
    function = callback.callback_func if is_wrapper else None
    if type(function) is not FunctionType or function.__module__ != "equinox._errors":
        return None
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    variables = {name: cell.cell_contents for name, cell in cells}
    if function.__name__ not in ("raises", "tpu_msg") or set(variables) - {"stack"} != {"msgs"}:
        return None
    return function.__code__, tuple(variables["msgs"]), variables.get("stack", ())


@by_class
def is_flax_class(cls: type) -> bool:
    return any(module_name_of(base).startswith("flax.") for base in cls.__mro__)


@by_class
def is_nnx_object(cls: type) -> bool:
    """Whether instances belong to Flax NNX, which updates them in place."""
    return any(module_name_of(base).startswith("flax.nnx") for base in cls.__mro__)


def is_nnx_in_training(value: object) -> bool:
    """Whether `value` is a layer of Flax NNX that `eval()` would switch."""
    found = getattr(value, "__dict__", {}) if is_nnx_object(type(value)) else {}
    return found.get("deterministic") is False or found.get("use_running_average") is False


def is_layer(cls: type) -> bool:
    return equinox_fields(cls) is not None or is_flax_class(cls)


def is_nnx_transform(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("flax.nnx")


def options_to_keep_loop(owner: object) -> str | None:
    """The options that make NumPyro's `MCMC` keep its loop for new data. None if `owner` has none.

    Without its progress bar, and for parallel chains, 0.22 builds the loop anew on every run.
    """
    if not any(module_name_of(base) == "numpyro.infer.mcmc" for base in type(owner).__mro__):
        return None
    found = vars(owner)
    is_parallel = found.get("chain_method") not in ("sequential", "vectorized")
    if found.get("num_chains", 1) > 1 and is_parallel:
        return None
    return "jit_model_args=True" + ("" if found.get("progress_bar") else ", progress_bar=True")


def is_keyed_by_identity(cls: type) -> bool:
    """Whether instances look themselves up by identity, as Flax's NNX transformations do."""
    return module_name_of(cls).startswith("flax.nnx.transforms")


def linen_is_at_rest() -> bool:
    """Whether no module, interceptor or axis rule of Flax Linen is in force in this thread."""
    if "flax.linen" not in sys.modules:
        return True
    linen: Any = sys.modules["flax.linen"]
    try:
        return not (
            linen.module._context.module_stack[-1] is not None
            or len(linen.module._global_interceptor_stack)
            or linen.get_logical_axis_rules()
        )
    except AttributeError:
        return False
