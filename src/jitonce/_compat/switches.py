"""Settings that a framework reads while it is traced, and that JAX does not key a trace on."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from jax._src import config

from jitonce._compat import libraries

_RANDOM = [
    vars(config)[name]
    for name in ("default_prng_impl", "legacy_prng_key", "use_high_dynamic_range_gumbel")
    if hasattr(type(vars(config).get(name)), "value")
]
_NEVER_RANDOM = (
    *("jax.numpy", "jax.lax", "jax.nn.functions", "jax.tree", "jax.api", "jax.traceback_util"),
    *("jax.util", "jax.flatten_util", "jax.core", "jaxlib", "jitonce"),
)


def random_numbers() -> Hashable:
    return tuple([setting.value for setting in _RANDOM])


def numpy_errors() -> Hashable:
    return tuple(np.geterr().values())


def chex_asserts() -> Hashable:
    return getattr(sys.modules.get("chex._src.asserts_internal"), "DISABLE_ASSERTIONS", None)


def flax_state() -> Hashable:
    settings: Any = getattr(sys.modules.get("flax"), "config", None)
    return libraries.linen_is_at_rest(), *getattr(settings, "_values", {}).values()


@functools.lru_cache(maxsize=1024)
def read_by(module: str) -> tuple[Callable[[], Hashable], ...]:
    """A reader for each of the settings that the code of a framework's module may depend on."""
    root = module.partition(".")[0]
    if root == "numpy":
        return (numpy_errors,)
    is_plain = module in ("jax", "jax.nn") or module.replace("._src.", ".").startswith(
        _NEVER_RANDOM
    )
    if is_plain or root in sys.stdlib_module_names:
        return ()
    own = {"chex": [chex_asserts], "flax": [flax_state]}
    return random_numbers, *own.get(root, ())
