"""An exception, as evidence stores it."""

import traceback
from typing import Any

from . import stacks

_TEXT_LIMIT = 20_000


def _type_and_message(error: BaseException) -> tuple[str, str]:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "(the message cannot be printed)"
    return module + kind.__qualname__, stacks.storable(message[:_TEXT_LIMIT])


def text_of(error: BaseException) -> str:
    return ": ".join(filter(None, _type_and_message(error)))


def describe(error: BaseException, at: float) -> dict[str, Any]:
    chain: list[str] = []
    link: BaseException | None = error
    while link is not None and len(chain) < 10:
        link = link.__context__ if link.__cause__ is None else link.__cause__
        chain += [] if link is None else [text_of(link)]
    frames = stacks.without_machinery(traceback.extract_tb(error.__traceback__))
    kind, message = _type_and_message(error)
    return {
        "type": kind,
        "message": message,
        "at": at,
        "where": stacks.storable(f"{frames[-1].filename}:{frames[-1].lineno}") if frames else "",
        "traceback": stacks.text_of(frames, _TEXT_LIMIT),
        "chain": chain,
    }
