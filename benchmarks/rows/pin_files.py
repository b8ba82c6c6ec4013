"""Where a row's pins are. It runs before jitonce is installed, and beside any commit of it."""

from collections.abc import Mapping
from pathlib import Path


def path_for(variables: Mapping[str, str]) -> Path | None:
    """From the row's `env` in asv's config. None outside a row."""
    if not variables.get("JAX"):
        return None
    is_gpu = variables.get("JITONCE_DEVICE") == "gpu"
    suffix = f"-cuda{variables.get('JITONCE_CUDA', '')}" if is_gpu else ""
    return Path(__file__).with_name(f"jax-{variables['JAX']}{suffix}.txt")
