"""Every pitfall, as asv benchmarks."""

import os

import jitonce.asv

from .rows import pin_files

jitonce.asv.track(globals(), "scenarios", pins=pin_files.path_for(os.environ))
