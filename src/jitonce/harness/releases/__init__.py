"""Installs any release of JAX in an environment of its own.

`index` says which releases there are, `pins` what to install with one, and `cache` builds and keeps
the environments. `uv` does the resolving and installing.
"""
