"""Follows the processes that a watched one starts.

`children` makes a `spool` folder and names it in the environment. A new Python runs
`startup/sitecustomize.py`, which has `child` send its records there. `patrol` looks for processes
that work with JAX and have sent nothing. `jitonce why` runs its script as such a child.
"""
