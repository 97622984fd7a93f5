"""Recognises an error that only says that something does not exist, and finds who asked for it."""

import re
import traceback
from types import CodeType, ModuleType

from .activity import MissingName

_KEYWORD = re.compile(r"got an unexpected keyword argument '(\w+)'")
_ARGUMENT_COUNT = re.compile(r"(\w+)\(\) (?:takes .*argument|missing \d+ required )")
_IMPORTED = re.compile(r"cannot import name '(\w+)'")
_ATTRIBUTE = re.compile(r"attribute '(\w+)'")  # also as `mock.patch` and `monkeypatch` word it
_HASATTR = re.compile(r"""(?:assert |assertTrue\()hasattr\(.*["'](\w+)["']\)""")


def missing_name(error: BaseException, last_line: str) -> MissingName | None:
    """What the error says is missing. `last_line` is the source line that raised it."""
    text = str(error.args[0]) if error.args and isinstance(error.args[0], str) else ""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return MissingName("module", error.name)
    if isinstance(error, ImportError) and (match := _IMPORTED.match(text)):
        return MissingName("global", match[1])
    if type(error) is NameError and error.name:
        return MissingName("global", error.name)
    if isinstance(error, TypeError) and (match := _KEYWORD.search(text)):
        return MissingName("keyword", match[1])
    if isinstance(error, TypeError) and (match := _ARGUMENT_COUNT.search(text)):
        return MissingName("signature", match[1])
    if isinstance(error, AttributeError):
        name = match[1] if (match := _ATTRIBUTE.search(text)) else error.name
        of_module = isinstance(error.obj, ModuleType)
        return MissingName("global" if of_module else "attribute", name) if name else None
    if isinstance(error, AssertionError) and (match := _HASATTR.search(last_line)):
        return MissingName("attribute", match[1])
    return None


def code_that_spells(missing: MissingName, error: BaseException) -> CodeType | None:
    """The innermost function in the traceback whose own code holds the name.

    That passes over those that only hand a name on, as `__getattr__` and `f(**kwargs)` do.
    """
    word = missing.name.rpartition(".")[2]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        # The keywords of a call, and the names of an import, are a tuple among the constants.
        groups = (value if isinstance(value, tuple) else (value,) for value in code.co_consts)
        texts = [value for group in groups for value in group if isinstance(value, str)]
        if missing.kind != "keyword":
            texts += code.co_names
        if any(word in text.split(".") for text in texts):
            return code
    return None
