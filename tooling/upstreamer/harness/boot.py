"""`python boot.py MODULE ARGS...` runs `main(*ARGS)` of a harness module.

The package is loaded under a private name, so nothing of ours can shadow a module that the
validation or the upstream imports.
"""

import importlib
import os
import sys
import types

_HERE = os.path.dirname(os.path.realpath(__file__))


def load(name: str) -> types.ModuleType:
    package = types.ModuleType("_upstreamer_harness")
    package.__path__ = [_HERE]
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(f"{package.__name__}.{name}")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]
    load(sys.argv[1]).main(*sys.argv[2:])
