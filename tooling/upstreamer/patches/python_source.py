"""Parses the upstream's Python, which may be for another version than ours."""

import ast
import warnings


def parse(source: bytes) -> ast.Module | None:
    """None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
