"""Everything that touches JAX's private names or depends on its version.

tests/library/test_compat.py fails when a release moves one of them.
"""

# A watch starts as JAX is imported, and needs these modules whole, so JAX must come first.
import jax  # noqa: F401
