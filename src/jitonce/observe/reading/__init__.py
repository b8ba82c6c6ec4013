"""Reads the stack of a compile into a `Compiled`, which keeps none of the user's objects alive."""
