"""Puts text into GitHub's Markdown so that it stays text."""

import re


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall(r"`+", text))])


def fenced(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def code(text: str) -> str:
    text = " ".join(text.splitlines())
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def plain(text: str) -> str:
    """The text itself, or as code if GitHub could find markup, a link or a mention in it."""
    active = r"[<>`*\[\]|\\~&$\n\r]|[@#]\w|://|www\.|\b_|_\b|GH-\d|^[-+#=\s]|:\w+:"
    return code(text) if re.search(active, text) else text


def cell(text: str) -> str:
    """In a table, a bar ends the cell even inside code."""
    return code(text).replace("|", "\\|")
