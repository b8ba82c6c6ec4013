"""Observes JAX: what compiles, where, why, and what it costs.

In each process that runs JAX, a `tracker` reads JAX's events and the `stack`, asks `diagnosis` and
`findings` about them, and publishes `records` on the `hub`. Each `Watch` adds those up in a
`ledger`, with those that `processes` brings from its children. Only the tracker imports JAX.
"""
