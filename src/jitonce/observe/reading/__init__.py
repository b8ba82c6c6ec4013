"""Reads the stack of a compile into an `ObservedCompile`, which keeps no user's object alive."""
