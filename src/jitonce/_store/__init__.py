"""A folder of entries that many processes share. It imports neither JAX nor NumPy.

`folder` finds it and keeps it private, `entries` is the format of one file, and `size_limit` drops
the least recently used. No process waits for another: there are no locks, only renames.
"""
