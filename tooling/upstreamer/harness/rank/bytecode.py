"""Keeps the bytecode of a side's files under the hash of their source, for all later sides.

Python's own cache goes by a file's size and time, and can run a stale version of it.
"""

import _imp
import contextlib
import hashlib
import marshal
import os
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any

from ..shared.job import is_within
from . import hooks


def keep_by_content(tree: str, folder: str) -> None:
    def compile_once(
        compile_source: Callable[..., CodeType], loader: object, source: Any, path: Any, **more: Any
    ) -> CodeType:
        if not (isinstance(source, bytes) and is_within(str(path), tree)):
            return compile_source(loader, source, path, **more)
        # With the compiler's version and settings.
        key = repr((MAGIC_NUMBER, sys.version, sys.flags.optimize, sys._xoptions, more)).encode()
        file = os.path.join(folder, hashlib.sha256(key + source).hexdigest())
        if code := _read(file):
            _imp._fix_co_filename(code, str(path))  # type: ignore[attr-defined]
            return code
        with contextlib.suppress(SyntaxError), warnings.catch_warnings():
            warnings.simplefilter("error")  # a file that warns must do so on every side
            code = compile_source(loader, source, path, **more)
            _write(file, marshal.dumps(code))
        return code or compile_source(loader, source, path, **more)

    hooks.wrap(SourceFileLoader, "source_to_code", compile_once)


def _read(file: str) -> CodeType | None:
    with contextlib.suppress(OSError), open(file, "rb") as kept:
        checksum, data = kept.read(32), kept.read()
        if hashlib.sha256(data).digest() == checksum:
            code: CodeType = marshal.loads(data)
            return code
    return None


def _write(file: str, data: bytes) -> None:
    """Ranks may write at the same time. A reader then finds a wrong checksum, and compiles."""
    with contextlib.suppress(OSError), open(file, "wb") as kept:
        kept.write(hashlib.sha256(data).digest() + data)
