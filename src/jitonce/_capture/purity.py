"""Which installed code gives the same trace whenever it is given the same values.

Installed code is not read. So it is either listed here, or named in `trust`, or in doubt.
"""

import functools
import pathlib
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from jitonce import _origin
from jitonce._caching import by_class, forget_classes
from jitonce._capture.node import Doubt, Facts, Risk
from jitonce._origin import home_of

_PURE = """
    jax jaxlib numpy ml_dtypes opt_einsum einops equinox optax lineax optimistix diffrax jaxtyping
    chex flax.linen flax.core flax.struct flax.training.train_state flax.traverse_util jitonce._jit
    builtins abc _abc array bisect _bisect cmath collections _collections contextlib contextvars
    _contextvars copy copyreg dataclasses enum fractions functools _functools heapq
    _heapq itertools math numbers operator _operator re string textwrap types typing _typing
    typing_extensions weakref _weakref argparse.Namespace argparse._AttributeHolder __future__
    scipy.special scipy.linalg scipy.constants pathlib.Path pathlib.PurePath pathlib.PosixPath
    pathlib.PurePosixPath pathlib._local.Path pathlib._local.PurePath pathlib._local.PosixPath
    pathlib._local.PurePosixPath pathlib._abc
"""
_EFFECTS = """
    builtins.print builtins.breakpoint logging warnings _warnings pdb
    numpy.save numpy.savez numpy.savez_compressed numpy.savetxt equinox.debug equinox._debug
    chex.assert_max_traces chex._src.asserts.assert_max_traces
"""
_UNREAD = """
    builtins.id builtins.hash builtins.globals builtins.locals builtins.eval builtins.exec
    typing.get_type_hints dataclasses.fields numpy.testing
"""
_STATEFUL = """
    builtins.open builtins.input builtins.__import__ io _io os posix nt pathlib time random _random
    secrets uuid haiku numpyro gin flax.core.scope.Scope jax._src.config.Config
    numpy.random numpy.load numpy.loadtxt numpy.genfromtxt numpy.fromfile numpy.memmap
    numpy.fromregex numpy.lib.format numpy.matlib numpy.geterr numpy.get_printoptions
    numpy.lib.npyio jax.numpy.load jax._src.numpy.lax_numpy.load equinox._serialisation
"""

# The longest prefix of a dotted name that is found here decides.
_RISKS: dict[str, Risk | None] = {
    **dict.fromkeys(_PURE.split()),
    **dict.fromkeys(_EFFECTS.split(), Risk.EFFECT),
    **dict.fromkeys(_UNREAD.split(), Risk.UNREAD),
    **dict.fromkeys(_STATEFUL.split(), Risk.STATE),
}
_DOORS = frozenset(
    {"flax", "flax.training", "argparse", "jitonce", "scipy"}
)  # only their members count
# The instances of these packages' classes are plain values, unless the code names one of these.
_STATEFUL_MEMBERS = {
    "pathlib": frozenset(dir(pathlib.Path)) - frozenset(dir(pathlib.PurePath)),
    "jax._src.config": frozenset({"value"}),
}
_NEVER_DRAWING = ("jax.numpy", "jax.lax", "jax.tree_util", "jax.api", "jax.traceback_util")
_BUILTINS = frozenset(vars(sys.modules["builtins"]))


@functools.lru_cache(maxsize=4096)
def doubt_about_name(name: str) -> Doubt | None:
    """`name` is an installed module, or a member of one."""
    prefix = name
    while prefix and name not in _DOORS:
        if _origin.overrides.get(prefix):
            return None
        if prefix in _RISKS:
            risk = _RISKS[prefix]
            return risk and Doubt(risk, name.removeprefix("builtins."))
        prefix = prefix.rpartition(".")[0]
    return None if prefix else Doubt(Risk.UNREAD, name, is_package=True)


def doubt_about_builtin(name: str) -> Doubt | None:
    """`name` is a global that the function's module does not have."""
    builtin = vars(sys.modules["builtins"]).get(name)
    if builtin is not None and (name not in _BUILTINS or type(builtin) is FunctionType):
        return Doubt(Risk.UNREAD, name)
    return doubt_about_name(f"builtins.{name}")


@by_class
def doubt_about_class(cls: type) -> Doubt | None:
    bases = filter(_origin.is_installed_class, (*cls.__mro__, *type(cls).__mro__))
    names = (f"{home_of(base)}.{base.__name__}" for base in bases)
    return next(filter(None, map(doubt_about_name, names)), None)


def doubt_about(value: Any) -> Doubt | None:
    """What is not known of the installed code that `value` is, or is an instance of."""
    cls = type(value)
    if cls is FunctionType:
        if not _origin.is_installed(value.__globals__):
            return None
        homes = value.__globals__["__name__"], value.__module__
        doubt = doubt_about_name(f"{homes[0]}.{value.__code__.co_name}")
        if doubt or homes[0] == homes[1] or not _origin.is_installed_constant(value):
            return doubt
    elif issubclass(cls, type):
        return doubt_about_class(value)
    elif issubclass(cls, ModuleType):
        return doubt_about_name(value.__name__) if _origin.is_installed(vars(value)) else None
    elif (doubt := doubt_about_class(cls)) or not is_named_callable(value):
        return doubt
    owner = value.__self__ if cls is BuiltinFunctionType else None
    home = getattr(value, "__module__", None) or getattr(owner, "__name__", "numpy")
    return doubt_about_name(f"{home}.{value.__name__}")


def doubt_about_use(cls: type, facts: Facts) -> Doubt | None:
    home = _origin.home_of(cls)
    members = _STATEFUL_MEMBERS.get(home.removesuffix("._local"))
    return Doubt(Risk.STATE, home) if members and facts.mentions(members) else None


def may_draw(value: Any) -> bool:
    """Whether `value` is installed code that could draw random numbers without naming `random`."""
    cls = type(value)
    if cls is FunctionType or cls is ModuleType:
        namespace = value.__globals__ if cls is FunctionType else vars(value)
        return _origin.is_installed(namespace) and _may_draw(str(namespace["__name__"]))
    if is_named_callable(value):
        return _may_draw(str(getattr(value, "__module__", "numpy")))
    return _class_may_draw(value if issubclass(cls, type) else cls)


def _may_draw(module: str) -> bool:
    root = module.partition(".")[0]
    is_plain = module == "jax" or root == "numpy" or root in sys.stdlib_module_names
    return not (is_plain or module.replace("._src.", ".").startswith(_NEVER_DRAWING))


@by_class
def _class_may_draw(cls: type) -> bool:
    bases = filter(_origin.is_installed_class, cls.__mro__)
    return any(_may_draw(_origin.home_of(base)) for base in bases)


def is_named_callable(value: Any) -> bool:
    """Whether `value` is a function of some sort that installed code defines under its name."""
    is_plain = callable(value) and _origin.is_installed_class(type(value))
    return is_plain and _origin.is_installed_constant(value)


def forget() -> None:
    """To be called when `follow` or `trust` has changed what counts as installed."""
    doubt_about_name.cache_clear()
    forget_classes()
