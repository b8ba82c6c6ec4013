"""One executable for many sizes.

Programs that differ in `sizes` and data alone are a `family`, whose `pattern` says which have
varied. `body` restates a jaxpr in those terms, and `decisions` may decline it. From its `cost`,
`buckets` chooses a capacity for each varying axis. The `interpreter` traces the program on padded
`arrays`, by `rules` that keep the padding out of every real element. An `executable` pads the
inputs and cuts the results.
"""
