"""Decides which varying constants may become arguments without changing a bit of any result.

XLA treats a constant unlike an argument: it folds it, merges it with others, and has special cases
for some values. So the `interpreter` runs through a jaxpr and notes the `forms` that XLA may find
each value in. The table in `rules` says for each primitive what becomes of those, and what has to
be declined; `control` does the same for calls, branches and loops, and `small_loops` and
`rereading` for two kinds of kernel. Work on constants alone is done on the `host`, by the functions
in `folds`. The resulting `analysis` is made into a `plan`.
"""
