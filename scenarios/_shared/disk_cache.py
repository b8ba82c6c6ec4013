"""JAX's disk cache, for the variants that ask whether it is enough."""

import tempfile
import unittest

from jitonce._compat.backend import use_disk_cache


def turn_on_disk_cache() -> None:
    """An empty cache that keeps every program, however small: the most that it can do."""
    if not use_disk_cache(tempfile.mkdtemp()):
        raise unittest.SkipTest("this JAX has no disk cache on the CPU")
