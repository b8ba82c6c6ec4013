"""Puts a table of programs beneath unchanged JAX code.

A `handle` turns the `switch`, after `proof` has seen the hooks work. `sharing` looks programs up by
their jaxprs, where a `family` holds those that differ in their data alone, and `modules` by their
lowered code. `tally` counts.
"""

import os

from jitonce._compat import core

core.hide_frames(os.path.dirname(__file__))
