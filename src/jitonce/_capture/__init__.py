"""Reads what a callable captures, so that an equal callable can be recognised without tracing.

`reader` walks all that a callable can reach into a `graph`, and `kinds` chooses each node. A node
(`data`, `containers`, `functions`, `modules`, `objects`, `classes`) has a token that stands for its
object in a key, and writes a check that recognises an equal object. `guard` compiles those checks.

`names` lists the names that a piece of code uses, and `facts` collects them over a walk, which
decides the attributes that count. The code of `frameworks` is not read, so `purity` says which of
it is known to be pure. `copies` replaces a leaf, by copying the objects on the path to it.
"""
