"""Puts a table of programs beneath unchanged JAX code.

A `handle` turns the `switch`. `proof` sees the hooks work on each device. `sharing` looks programs
up by their jaxprs: `keying` finds the family of those that differ in their data alone. `modules`
looks them up by their lowered code, and `padding` whatever their sizes. `tally` counts.
"""

import os

from jitonce._compat import core

core.hide_frames(os.path.dirname(__file__))
