"""Puts a table of programs beneath unchanged JAX code.

`handle` turns it on and off, after `proof` has seen it work. `sharing` answers JAX's hooks from
the table, where a `family` holds the programs that differ in their data alone. `tally` counts.
"""

import os

from jitonce._compat import core

core.hide_frames(os.path.dirname(__file__))
