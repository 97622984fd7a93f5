"""Formatting for a terminal."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import click


def printable(text: str) -> str:
    """The text without control characters, so that a log or a file name cannot steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def short_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return printable(str(path) if relative.startswith("..") else relative)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """One line for each row, with the columns aligned. Cells may be coloured."""
    lengths = [[len(click.unstyle(cell)) for cell in row] for row in rows]
    widths = [max(column) for column in zip(*lengths, strict=True)]
    lines = []
    for row, own in zip(rows, lengths, strict=True):
        cells = zip(row, own, widths, strict=True)
        padded = (cell + " " * (width - length) for cell, length, width in cells)
        lines.append(f"{indent}{'  '.join(padded)}".rstrip())
    return lines
