"""Runs programs of many sizes on one executable, by padding their arrays.

Programs that differ only in `sizes` and data are a `family`, whose `pattern` says which of those
have varied. `body` rewrites a jaxpr with a symbol for each varying size, and `rounding` declines it
if passing a size could change a rounded result. `buckets` chooses a capacity for each varying axis,
from the estimates of `cost`. The `interpreter` traces the program on padded `arrays`, with `rules`
that keep the padding from affecting any real (unpadded) element. An `executable` pads the inputs
and cuts the padding off the results.
"""
