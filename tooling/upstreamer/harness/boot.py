"""`python boot.py MODULE ARGS...` runs `main(*ARGS)` of a harness module.

The package is loaded under a private name, so nothing of ours can shadow a module that the
validation or the upstream imports.
"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = types.ModuleType("_upstreamer_harness")
    package.__path__ = [here]
    sys.modules[package.__name__] = package
    importlib.import_module(f"{package.__name__}.{sys.argv[1]}").main(*sys.argv[2:])
