"""Follows the processes that a watched one starts.

`children` makes a `spool` folder and names it in the environment. A new Python runs
`startup/sitecustomize.py`, which has `reporting` send its records there. `patrol` looks for
processes that use JAX and have sent nothing. `supervisor` runs the script of `jitonce why` as such
a child.
"""
