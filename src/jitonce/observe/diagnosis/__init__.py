"""The one engine that says whether a compile is a recompile, what caused it, and what ends it.

Each compile is remembered as a `Compiled`: the `signature` of its call, a `description` of its
functions, and its program's digest. `history` finds the earlier one that it repeats. `culprit`
says what to blame, `naming` finds the user's word for it, and `advice` chooses the repair.
"""
