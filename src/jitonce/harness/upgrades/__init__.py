"""What changes from one release of JAX to another.

`pairs` compares two releases in turns. `search` bisects with one of the `trials`, and `history`
sets many releases against one.
"""
