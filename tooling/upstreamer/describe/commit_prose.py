"""A pull request's prose from its commit messages, for an author who wrote none.

A message is written for `git log`: it is wrapped by hand, may be long, and carries the fields of
review tools. GitHub keeps line breaks, and a reviewer wants the cause and the fix on one screen.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from upstreamer.base import markdown
from upstreamer.describe.form import topic_of
from upstreamer.patches.patch import Patch

_SCREEN_WIDTH = 120
_MOST_LINES, _EXCERPT_LINES = 24, 18  # the rest of a screen is for the result
_MOST_SECTIONS = 4
_WRAPPED_WIDTH = 50  # a shorter line that ends a sentence was ended on purpose
# Phabricator's two fields of free text.
_FIELD = re.compile(r"(Summary|Test Plan):[ \t]*", re.I)
# What git, Phabricator, Gerrit and ghstack add for their own use.
_BOOKKEEPING = re.compile(
    r"(?:(?:[\w-]+-by|[\w-]+-source-id|ghstack-[\w-]+|Change-Id|Pull[ -]Request(?: resolved)?"
    r"|(?:Reviewed|Approved|Pulled) By|Differential Revision|Rollback Plan"
    r"|Reviewers|Subscribers|Tasks|Tags):.*|\[ghstack-poisoned]|-{9})\s*",
    re.I,
)
_GHSTACK_LIST = re.compile(r"^Stack from \[ghstack][^*]*(?:^\* (?:__->__|#\d).*\n?)+", re.M)


@dataclass(frozen=True)
class CommitProse:
    text: str = ""
    excerpt: str = ""  # the start of each section, if the text is too long to lead with
    test_notes: str = ""  # what the messages say under a heading about tests


@dataclass
class _Section:
    heading: str = ""
    blocks: list[markdown.Block] = field(default_factory=list)

    def text(self, blocks: Sequence[markdown.Block]) -> str:
        heading = [f"**{self.heading}**"] if self.heading else []
        return "\n\n".join([*heading, *(block.text for block in blocks)])


def from_commits(patches: Sequence[Patch]) -> CommitProse:
    sections, test_notes = [], []
    for patch in patches:
        own: list[_Section] = []
        for section in _sections(patch.body):
            if topic_of(section.heading) == "testing":
                test_notes += [block.text for block in section.blocks]
            elif section.blocks:
                own.append(section)
        if own and own[0].heading.lower() == "summary":
            own[0].heading = ""
        if len(patches) > 1:
            own = own if own and not own[0].heading else [_Section(), *own]
            own[0].heading = patch.subject.replace("<", "&lt;")
        sections += own
    text = "\n\n".join(section.text(section.blocks) for section in sections)
    excerpt = _excerpt(sections) if _height(text) > _MOST_LINES else text
    return CommitProse(text, "" if excerpt == text else excerpt, "\n\n".join(test_notes))


def _sections(body: str) -> list[_Section]:
    """A section starts at a heading, or at a paragraph that starts in bold."""
    sections = [_Section()]
    text = _GHSTACK_LIST.sub("", markdown.COMMENT.sub("", body))
    for block in markdown.blocks(markdown.with_code_closed("\n".join(_without_fields(text)))):
        if block.kind == "heading":
            sections.append(_Section(markdown.headings(block.text)[0].text.strip("*: ")))
            continue
        is_labelled = block.kind == "paragraph" and block.text.startswith("**")
        if is_labelled and sections[-1].blocks and topic_of(sections[-1].heading) != "testing":
            sections.append(_Section())
        sections[-1].blocks.append(block._replace(text=_unwrapped(block.text)))
    return sections


def _without_fields(text: str) -> Iterator[str]:
    """The lines, with headings for the fields of free text and nothing for the other fields."""
    in_code = markdown.code_lines(text)
    for number, line in enumerate(text.split("\n")):
        if number in in_code:
            yield line
        elif label := _FIELD.match(line):
            yield f"# {label[1]}"
            yield from _without_fields(line[label.end() :])
        elif not _BOOKKEEPING.fullmatch(line):
            yield line


def _unwrapped(text: str) -> str:
    lines = text.split("\n")
    for paragraph in reversed(markdown.paragraphs(text)):
        for at in reversed(paragraph[1:]):
            above, line = lines[at - 1], lines[at].lstrip()
            is_short = len(above) < _WRAPPED_WIDTH
            is_new = is_short and (above.endswith((".", ":")) or re.match(r"[\w ]+: ", line))
            if not is_new and not line.startswith(("|", ">")):
                lines[at - 1 : at + 1] = [f"{above.rstrip()} {line}"]
    return "\n".join(lines)


def _excerpt(sections: Sequence[_Section]) -> str:
    """The cause and the fix are often sections of their own, so each gets a share of the room."""
    shown, room, parts = sections[:_MOST_SECTIONS], float(_EXCERPT_LINES), []
    for number, section in enumerate(shown):
        share, count = room / (len(shown) - number), len(section.blocks)
        while count > 1 and not _can_end_after(section, count, share):
            count -= 1
        parts.append(section.text(section.blocks[:count]))
        room -= _height(parts[-1])
        if count < len(section.blocks) or (section is shown[-1] and sections[len(shown) :]):
            ends_in_text = not count or section.blocks[count - 1].kind in ("paragraph", "list_item")
            parts[-1] += " […]" if ends_in_text and parts[-1][-1] not in "`|" else "\n\n[…]"
    return "\n\n".join(parts)


def _can_end_after(section: _Section, count: int, share: float) -> bool:
    """A paragraph that ends in a colon needs what follows it, so that may take more room."""
    blocks = section.blocks[:count]
    ends_in_colon = [block.text.rstrip("*").endswith(":") for block in blocks]
    if ends_in_colon[-1] or any(block.kind == "html_block" for block in blocks):
        return False
    return _height(section.text(blocks)) <= (2 * share if all(ends_in_colon[:-1]) else share)


def _height(text: str) -> float:
    """In lines of the screen. The gap between two paragraphs is half a line."""
    return sum(math.ceil(len(line) / _SCREEN_WIDTH) or 0.5 for line in text.split("\n"))
