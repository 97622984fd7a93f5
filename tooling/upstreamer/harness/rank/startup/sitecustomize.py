"""Python runs this at start-up in each process that a rank starts, which is then watched too."""

import importlib.machinery
import importlib.util
import os
import runpy
import sys

_here = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _here]

_boot = runpy.run_path(os.path.join(_here, "..", "..", "boot.py"))
_boot["call"]("rank.watch:watch_child")

# This file hides the environment's own sitecustomize, which must still run.
_spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _spec and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
