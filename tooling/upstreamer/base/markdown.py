"""Reads the structure of Markdown text, with markdown-it-py. Lines are counted from 0."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it.token import Token

COMMENT = re.compile(r"<!--.*?-->", re.S)
_BOX = re.compile(r"\[([ xX])] +(.*\S)")


class Heading(NamedTuple):
    lines: range
    marker: str  # such as `##`
    text: str


class Box(NamedTuple):
    """An item of a task list."""

    line: int
    label: str
    is_ticked: bool


class Block(NamedTuple):
    kind: str  # as markdown-it calls it, such as `paragraph`, `fence` or `list_item`
    text: str


def blocks(text: str) -> list[Block]:
    """The blocks that no other holds. A list counts as its items."""
    lines = text.split("\n")
    return [
        Block(token.type.removesuffix("_open"), "\n".join(lines[slice(*token.map)]).rstrip())
        for token in _parse(text)
        if token.map
        and token.level == (token.type == "list_item_open")
        and not token.type.endswith("_list_open")
    ]


def paragraphs(text: str) -> list[range]:
    return [_lines(token) for token, _ in _find(text, "paragraph_open")]


def code_lines(text: str) -> set[int]:
    return {line for token, _ in _find(text, "fence") for line in _lines(token)}


def headings(text: str) -> list[Heading]:
    return [
        Heading(_lines(token), token.markup, following[0].content)
        for token, following in _find(text, "heading_open")
        if token.level == 0
    ]


def empty_code_blocks(text: str) -> list[range]:
    fences = (token for token, _ in _find(text, "fence") if token.level == 0)
    return [_lines(fence) for fence in fences if not fence.content.strip()]


def boxes(text: str) -> dict[str, Box]:
    """The boxes by a key that edits elsewhere leave alone: the label, numbered if it repeats."""
    keyed, repeats = {}, Counter[str]()
    for _, (paragraph, *inline) in _find(text, "list_item_open"):
        if paragraph.type == "paragraph_open" and (box := _BOX.match(inline[0].content)):
            label = box[2]
            key = f"{label}\n{repeats[label]}" if repeats[label] else label
            keyed[key] = Box(_lines(paragraph).start, label, box[1] != " ")
            repeats[label] += 1
    return keyed


def with_boxes(text: str, is_ticked: Mapping[str, bool]) -> str:
    """The text with the boxes that have these keys ticked or cleared."""
    lines = text.split("\n")
    for key, box in boxes(text).items():
        if key in is_ticked:
            mark = "[x]" if is_ticked[key] else "[ ]"
            lines[box.line] = re.sub(r"\[[ xX]]", mark, lines[box.line], count=1)
    return "\n".join(lines)


def with_code_closed(text: str) -> str:
    """A code block that is left open would swallow the text that is put after it."""
    last = _parse(f"{text}\n\nmore")[-1]
    return f"{text}\n{last.markup}" if last.type == "fence" else text


def split_title(text: str) -> tuple[str | None, str]:
    """The `# TITLE` that the text starts with, after any comments, and the text without it."""
    lines = text.split("\n")
    for heading in headings(text)[:1] if "#" in text else ():
        above = "".join(f"{line}\n" for line in lines[: heading.lines.start])
        if heading.marker == "#" and heading.text and not COMMENT.sub("", above).strip():
            return heading.text, above + "\n".join(lines[heading.lines.stop :]).lstrip("\n")
    return None, text


def _parse(text: str) -> list["Token"]:
    from markdown_it import MarkdownIt  # slow to import, and most commands read no Markdown

    # To the parser a carriage return ends a line, which would shift the line numbers.
    return MarkdownIt().disable("inline").parse(text.replace("\r", " "))


def _find(text: str, kind: str) -> Iterator[tuple["Token", list["Token"]]]:
    """The tokens of one kind, each with the two that follow it."""
    tokens = _parse(text)
    return (
        (token, tokens[at + 1 : at + 3]) for at, token in enumerate(tokens) if token.type == kind
    )


def _lines(token: "Token") -> range:
    return range(*token.map or [0])
