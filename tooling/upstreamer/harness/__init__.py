"""Runs inside the upstream's interpreter, where upstreamer is not installed.

Use only the standard library, torch and relative imports here, and talk JSON. `boot.py` is the
way in.
"""
