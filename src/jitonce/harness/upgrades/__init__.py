"""Finds what changes from one release of JAX, or one commit, to another.

A point is a release or a commit (`points`), and `runner_pool` compares any two in turns. `search`
bisects with one of the `trials`, `merges` goes on into merged branches, and `history` compares many
releases with one.
"""
