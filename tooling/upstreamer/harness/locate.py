"""Says where packages are installed, without importing them."""

import importlib.util
import json
import sys


def main(*names: str) -> None:
    specs = filter(None, map(importlib.util.find_spec, names))
    found = [
        each for spec in specs for each in spec.submodule_search_locations or [str(spec.origin)]
    ]
    sys.stdout.write("\n" + json.dumps(found) + "\n")
