"""Compares compiles: whether one is a recompile, and what caused it.

`history` finds the earlier one that it repeats, and `set_up` holds the one exception. `comparison`
lists what differs, `culprit` says what to blame, and `naming` finds the user's word for it.
"""
