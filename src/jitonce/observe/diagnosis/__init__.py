"""Compares compiles: whether one is a recompile, and what caused it.

`history` finds the earlier compile that one repeats, and `set_up` excuses code that runs once.
`comparison` lists what differs, `blame` picks the cause, and `naming` finds the user's name for it.
"""
