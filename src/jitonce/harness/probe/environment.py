"""Describes the machine and the packages of a measuring process, and pins it to cores."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

import jax

import jitonce
from jitonce._compat import backend
from jitonce.harness.quota import cpu_quota, quota_cores


def describe() -> dict[str, object]:
    device = jax.devices()[0]
    is_cpu = device.platform == "cpu"
    found: dict[str, object] = {
        "jax": jax.__version__,
        "device": "cpu" if is_cpu else "gpu",
        "device_name": _processor() if is_cpu else device.device_kind,
        "machine": os.environ.get("JITONCE_MACHINE") or platform.node(),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "jitonce": jitonce.__version__,
    }
    if cores := quota_cores():
        found |= {"cores": cores, "cpu_quota": cpu_quota()}
    if not is_cpu:
        found |= {"cuda": backend.cuda_version(device), "driver": _driver()}
    for package in ("jaxlib", "numpy", "equinox", "optax", "flax"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    settings = [name for name in os.environ if name.startswith(("JAX_", "XLA_"))]
    found["settings"] = {name: os.environ[name] for name in sorted(settings)}
    return found


def pin(core: int | None, allowed: list[int] | None) -> dict[str, object]:
    """Confines this process to `core`, or else to those `allowed`, and says where it may run."""
    try:
        if cores := allowed if core is None else [core]:
            os.sched_setaffinity(0, cores)
        return {"cores": sorted(os.sched_getaffinity(0)), "pinned": core is not None}
    except (AttributeError, OSError):  # macOS has no such call, and a sandbox may refuse it
        return {"cores": list(range(os.cpu_count() or 1)), "pinned": False}


def _driver() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError, IndexError):
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=30).split()[0]
    return None


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return platform.machine()
