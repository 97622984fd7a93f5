"""Fills in an upstream's pull request template: Markdown with headings, boxes and code blocks."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from upstreamer.base import markdown
from upstreamer.describe.escaping import fenced
from upstreamer.harness.shared.devices import DEVICES

PARTS = ("lead", "prose", "description", "issues", "testing-heading", "testing", "disclosure")
_ISSUE = re.compile(r"(#|/issues/)\d")
_ISSUE_BLANK = re.compile(r"^\W*(?:fixes|closes|resolves):? +(?:#(?!\d)|<|\().*\n?", re.I | re.M)
# What a heading asks for. The first match wins, so "Description of the tests" is about testing.
_TOPICS = {
    "other": r"checklist|(type|kind)s? of|breaking|before (you )?submit",
    "testing": r"\btest(s|ed|ing)?\b|validation|verification",
    "issues": r"\bissues?\b",
    "disclosure": r"\bai\b",
    "description": r"description|summary|what does|what is this|overview|purpose|changes",
    "motivation": r"motivation|context|\bwhy\b",
}
# Which device the line above a code block asks about. "No Neuron hardware needed" means the CPU.
_ACCELERATORS = {name: device.words for name, device in DEVICES.items() if device.is_accelerator}
_DEVICES = (
    ("cpu", rf"\b(no|not|non|without)[ -](an? |on |any )?({'|'.join(_ACCELERATORS.values())})"),
    *reversed(_ACCELERATORS.items()),
    ("cpu", DEVICES["cpu"].words),
)


@dataclass(eq=False)
class _Section:
    heading: str = ""  # as it is written; empty above the first heading
    name: str = ""
    text: str = ""

    @property
    def topic(self) -> str:
        return topic_of(self.name)

    def add(self, text: str) -> None:
        self.text = "\n\n".join(filter(None, [self.text.strip("\n"), text.strip("\n")]))


def topic_of(heading: str) -> str:
    return next((topic for topic in _TOPICS if re.search(_TOPICS[topic], heading, re.I)), "other")


def labels(form: str) -> list[str]:
    return [box.label for box in markdown.boxes(markdown.COMMENT.sub("", form)).values()]


def fill(
    form: str, parts: Mapping[str, str], ticked: Collection[str], runs_on: Callable[[str], str]
) -> str:
    """Put each of our `parts` under the form's heading for it, or else with the description."""
    form = markdown.COMMENT.sub("", form)
    is_ticked = {key: box.label in ticked for key, box in markdown.boxes(form).items()}
    sections = _sections(markdown.with_boxes(form, is_ticked))
    by_topic = {section.topic: section for section in reversed(sections)}
    for section in sections:
        section.text, blanks = _ISSUE_BLANK.subn("", section.text)
        if blanks:
            by_topic.setdefault("issues", section)
    if "description" not in by_topic:
        sections.insert(0, by_topic.setdefault("description", _Section()))
    description = by_topic["description"]
    if testing := by_topic.get("testing"):
        testing.text = _with_runs(testing.text, runs_on)
    else:
        above = max(map(sections.index, [description, by_topic.get("issues", description)]))
        by_topic["testing"] = _Section(parts["testing-heading"].strip())
        sections.insert(above + 1, by_topic["testing"])

    # The author can write under any of the form's headings.
    by_name = {section.name: section for section in sections if section.name}
    for written in _sections(_without_boxes(parts["prose"], labels(form))):
        if written.name not in by_name:
            description.add(f"{written.heading}\n{written.text}")
        elif written.text.strip() != by_name[written.name].text.strip():
            by_name[written.name].add(written.text)
    for topic in ("description", "disclosure", "issues", "testing"):
        by_topic.get(topic, description).add(parts[topic])
    see_above = "See the description."
    no_issue = see_above if _ISSUE.search(parts["prose"]) else "None is linked."
    for topic, text in (("motivation", see_above), ("issues", no_issue)):
        if topic in by_topic and not by_topic[topic].text.strip():
            by_topic[topic].add(text)
    pieces = [text for section in sections for text in (section.heading, section.text)]
    return "\n\n".join(piece.strip("\n") for piece in [parts["lead"], *pieces] if piece.strip())


def _sections(text: str) -> list[_Section]:
    lines, sections, start = text.split("\n"), [_Section()], 0
    for span, _, title in markdown.headings(text):
        sections[-1].text = "\n".join([*lines[start : span.start], ""])
        heading = "\n".join(lines[span.start : span.stop])
        sections.append(_Section(heading, title.strip(" :?").lower()))
        start = span.stop
    sections[-1].text = "\n".join([*lines[start:], ""])
    return sections


def _without_boxes(prose: str, labels: Collection[str]) -> str:
    """Prose that was taken from a pull request has the form's boxes as someone else ticked them."""
    copied = {box.line for box in markdown.boxes(prose).values() if box.label in labels}
    return "\n".join(line for at, line in enumerate(prose.split("\n")) if at not in copied)


def _with_runs(text: str, runs_on: Callable[[str], str]) -> str:
    """An empty code block asks for what was run, on the device that the line above it names."""
    lines = text.split("\n")
    for block in reversed(markdown.empty_code_blocks(text)):
        if above := [at for at in range(block.start) if lines[at].strip()]:
            named = (name for name, words in _DEVICES if re.search(words, lines[above[-1]], re.I))
            runs = next(map(runs_on, named), "See the results below.")
            lines[above[-1] + 1 : block.stop] = ["", fenced(runs)]
    return "\n".join(lines)
