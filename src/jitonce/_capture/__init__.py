"""Reads what a callable captures, which is the shortcut past tracing.

`reader` walks all that a callable can reach into a `graph`, and `kinds` chooses each node. A node
(`data`, `containers`, `functions`, `modules`, `objects`, `classes`) has a token that stands for its
object in a key, and writes a check that recognises an equal object. `guard` compiles those checks.

`names` lists what a piece of code names, and `facts` collects that over a walk: it decides which
attributes count. The code of `frameworks` is not read, so `purity` has to vouch for it.
`copies` rebuilds the way to a leaf around a new one.
"""
