import jax
import pytest


@pytest.fixture(autouse=True)
def cold_caches():
    if hasattr(jax, "clear_caches"):
        jax.clear_caches()
