"""Observing JAX: what it compiles, and why."""
