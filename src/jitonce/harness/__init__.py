"""Measures scenarios in turns, each in a process of its own, and yields plain records.

Only `probe` touches JAX. The process that asks for a measurement never does, so it
holds no GPU memory and nothing that a repeat could be served from.
"""
