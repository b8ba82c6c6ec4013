"""JAX's backends, their executables, and the disk cache."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import jax

from jitonce._compat.types import Device, MeshExecutable

REUSE_OLDEST, REUSE_NEWEST = (0, 7, 2), (0, 12)  # the releases that `reuse` is known to work on
# The releases that tests/reuse/test_contract.py is run on, with the CPU of an x86-64 machine.
TABLE_TESTED = ("0.7.2", "0.10.2", "0.12.1", "0.12.2")


def can_reuse() -> bool:
    return jax.__version_info__ >= REUSE_OLDEST and jax.__version_info__[:2] <= REUSE_NEWEST


def has_started() -> bool:
    """Whether a backend is running, after which a fork would hang."""
    try:
        from jax._src import xla_bridge
    except ImportError:
        from jax._src.lib import xla_bridge  # type: ignore[no-redef,attr-defined]
    return bool(xla_bridge._backends)


def live_executables() -> int:
    """The number of executables that the default backend holds."""
    return len(jax.devices()[0].client.live_executables())


def peak_device_bytes() -> int | None:
    """This process's peak device memory. None on the CPU and old releases, which keep no count."""
    with contextlib.suppress(AttributeError, RuntimeError):
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return None


def cuda_version(device: Device) -> str | None:
    """The version of CUDA that JAX was built for. Its client writes 12.3 as 12030."""
    found = re.search(r"cuda (\d+)", device.client.platform_version)
    return found and f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}"


def forget_disk_cache() -> None:
    """Undoes a cache folder that start-up code has configured."""
    with contextlib.suppress(AttributeError):  # the oldest releases have no such option
        jax.config.update("jax_compilation_cache_dir", None)


def use_disk_cache(folder: str) -> bool:
    """Caches every program in `folder`. False if this release cannot do that on the CPU."""
    if jax.__version_info__ < (0, 4, 38):
        return False
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    compilation_cache.reset_cache()  # JAX decides on its first compilation whether it has a cache
    return True


def results_of(executable: Any) -> tuple[list[jax.sharding.Sharding], list[object], bool]:
    """The shardings and layouts of an executable's results, and whether they are committed."""
    is_committed = executable._unloaded_executable.committed
    return list(executable._out_shardings), list(executable._xla_out_layouts), is_committed


def executable_of(jitted: Any, inputs: Sequence[object]) -> MeshExecutable:
    """The executable that a call of a `jax.jit` would run. JAX caches it for that call."""
    return jitted.lower(*inputs).compile()._executable
