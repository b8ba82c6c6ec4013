"""Everything that touches JAX's private names or depends on its version.

tests/test_compat.py fails when a release moves one of them.
"""
