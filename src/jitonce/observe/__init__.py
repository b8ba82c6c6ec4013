"""Observes JAX: what compiles, where, why, and what it costs.

Data flow one way. In each process that runs JAX, the `tracker` takes JAX's events, and `reading`
makes a plain record of each compile. `diagnosis` compares it with earlier ones, and `advice` and
`findings` find the words. What comes of that is published as `records` on the `hub`. Each `Watch`
adds those up in a `ledger`, with those that `processes` brings from its children, and has its
`verdict` and `report` made from that. Nothing imports JAX until the tracker starts.
"""
