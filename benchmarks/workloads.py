"""The workloads of the working tree, as asv benchmarks."""

import os

import jitonce.asv
from jitonce.harness import records

from .rows import pin_files

if hasattr(records, "WORKLOAD"):  # the commit under test may be older than workloads
    jitonce.asv.track(globals(), "workloads", pins=pin_files.path_for(os.environ))
