"""The value of a callable: reading it, recognising it again, and copying it.

`reader` walks everything that a callable can reach into a graph of nodes. Each kind of node
(`data`, `functions`, `objects`) knows three things about its object: a token that stands for it in
a cache key, the source of a check that recognises an equal object, and how to make a copy.
`value` settles which arrays are traced, `guard` compiles the checks, and `copies` builds the
callable that JAX traces.
"""
