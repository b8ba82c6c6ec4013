"""Reads what a callable captures, which is the shortcut past tracing.

`reader` walks all that a callable can reach into a `graph`, and `kinds` chooses each node. A node
(`data`, `containers`, `functions`, `modules`, `objects`, `classes`) has a token that stands for its
object in a key, and writes a check that recognises an equal object. `guard` compiles those checks.
`purity` says what the walk cannot vouch for, and `glimpse` watches some of that all the same.
`copies` rebuilds the way to a leaf around a new one.
"""
