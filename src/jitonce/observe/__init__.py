"""Observes JAX: what compiles, where, why, and what it costs.

Data flow one way. In each process that runs JAX, the `tracker` takes JAX's events, and `reading`
makes a plain record of each compile. `diagnosis` compares it with earlier ones, and `advice` and
`findings` write the text for the user. The results are published as `records` on the `hub`. Each
`Watch` adds those up in an `aggregator`, with those that `processes` brings from its children, and
makes its `verdict` and `report` from the sums. Nothing imports JAX until the tracker starts.
"""
