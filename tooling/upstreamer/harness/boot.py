"""`python boot.py MODULE:FUNCTION ARGS...` calls a function of the harness.

The package is loaded under a private name, so nothing of ours can shadow a module that the
validation or the upstream imports.
"""

import importlib
import os
import sys
import types

_HERE = os.path.dirname(os.path.realpath(__file__))


def call(target: str, *arguments: str) -> None:
    package = types.ModuleType("_upstreamer_harness")
    package.__path__ = [_HERE]
    sys.modules.setdefault(package.__name__, package)
    module, function = target.split(":")
    getattr(importlib.import_module(f"{package.__name__}.{module}"), function)(*arguments)


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]
    call(*sys.argv[1:])
