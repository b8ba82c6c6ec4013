"""Tells frameworks, whose code is not read, from other code.

That goes by the name of a package, wherever it is installed.
"""

import sys
from types import BuiltinFunctionType, ModuleType, WrapperDescriptorType

from jitonce import _origin
from jitonce._caching import by_class

# These are too large to read on a call, or keep their state where reading would not find it.
FRAMEWORKS = _origin.JAX_ECOSYSTEM | frozenset(
    """
    numpy ml_dtypes opt_einsum einops lineax optimistix diffrax typing_extensions
    haiku numpyro gin orbax tensorflow tensorflow_probability keras torch transformers
    scipy pandas xarray polars pyarrow sklearn sympy numba dask h5py PIL matplotlib seaborn plotly
    tqdm rich wandb loguru absl IPython pytest _pytest hypothesis beartype typeguard wrapt
    pydantic pydantic_core attr attrs ml_collections omegaconf yaml
    """.split()  # noqa: SIM905
)


def is_framework(namespace: dict[str, object]) -> bool:
    """Whether the module with these globals is part of a framework or of the standard library."""
    name = str(namespace.get("__name__"))
    if (override := _origin.override_for(name)) is not None:
        return override
    root = name.partition(".")[0]
    # A module of the user's may well be called `code` or `random`.
    return root in FRAMEWORKS or (
        root in sys.stdlib_module_names and _origin.is_installed(namespace)
    )


@by_class
def is_framework_class(cls: type) -> bool:
    """Whether a framework defines the class. Any class that is written in C counts as such."""
    members = vars(cls)
    is_native = type(members.get("__new__")) is BuiltinFunctionType or any(
        type(member) is WrapperDescriptorType and member.__objclass__ is cls
        for member in members.values()
    )
    home = _origin.module_name_of(cls)
    if is_native or home.partition(".")[0] in sys.stdlib_module_names:
        return is_native or _origin.is_installed_class(cls)
    return is_framework({"__name__": home})


@by_class
def is_read_class(cls: type) -> bool:
    """Whether the code of the class, or of any of its bases, is read."""
    return not all(map(is_framework_class, cls.__mro__))


def is_framework_module(value: object) -> bool:
    return issubclass(type(value), ModuleType) and is_framework(vars(value))


def is_framework_function(value: object) -> bool:
    """Whether `value` is a function of some sort that a framework defines under its name."""
    if not (callable(value) and is_framework_class(type(value))):
        return False
    module = _origin.defining_module(value)
    return module is not None and is_framework(vars(module))
