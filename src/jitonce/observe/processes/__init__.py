"""Follows the processes that a script starts, for a watch and for `jitonce reuse`.

A `follower` makes a `spool` folder and names it in the environment. A new Python runs
`startup/sitecustomize.py`, which has it send its records there. `supervisor` runs a command's
script as such a child. For the watches, `children` keeps the follower, `reporting` sends, and
`unfollowed` looks for processes that use JAX and have sent nothing.
"""
