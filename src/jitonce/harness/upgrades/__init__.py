"""What changes from one release of JAX, or one commit, to another.

`pairs` compares two `points` in turns. `search` bisects with one of the `trials`, `merges` goes on
into merged branches, and `history` sets many releases against one.
"""
