"""Fills in a pull request template: Markdown with headings, boxes and empty code blocks."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from upstreamer.adapters.render.markdown import fenced

PARTS = ("lead", "prose", "description", "issues", "testing-heading", "testing", "disclosure")
BOX = re.compile(r"^([ \t]*(?:[-*+]|\d+\.) +)\[([ xX])] +(.*\S)", re.M)
_HEADING = re.compile(r"#{1,6} +(.*?)[ #]*")
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})(.*)")
_ISSUE = re.compile(r"(#|/issues/)\d")
# Such as "no Neuron hardware needed", which names the device that is not meant.
_LACKING = re.compile(r"\b(no|not|non|without)[ -](an? |on |any )?(neuron|trainium|gpu|cuda)", re.I)
_COMMENT = re.compile(r"<!--.*?-->", re.S)
_ISSUE_BLANK = re.compile(r"^\W*(?:fixes|closes|resolves):? +(?:#(?!\d)|<|\().*\n?", re.I | re.M)
_EMPTY_CODE = re.compile(r"^(.*\S.*)\n+```\w*\n\s*```$", re.M)
# Tried in this order, so that "Description of the tests" is about testing.
_KINDS = {
    "other": r"checklist|(type|kind)s? of|breaking|before (you )?submit",
    "testing": r"\btest(s|ed|ing)?\b|validation|verification",
    "issues": r"\bissues?\b",
    "disclosure": r"\bai\b",
    "description": r"description|summary|what does|what is this|overview|purpose|changes",
    "motivation": r"motivation|context|\bwhy\b",
}


@dataclass
class Section:
    heading: str  # the whole line; empty above the first
    text: str

    @property
    def name(self) -> str:
        return self.heading.strip("# :?").lower()

    @property
    def kind(self) -> str:
        return next((kind for kind, said in _KINDS.items() if re.search(said, self.name)), "other")

    def add(self, text: str) -> None:
        self.text = "\n\n".join(filter(None, [self.text.strip("\n"), text.strip("\n")]))


def labels(form: str) -> list[str]:
    return [box[3] for box in BOX.finditer(_COMMENT.sub("", form))]


def boxes(text: str) -> dict[str, bool]:
    """Whether each box outside code is ticked, by its label and, if that repeats, its number."""
    return {key: box[2] != " " for _, key, box in _boxes(text) if box}


def with_boxes(text: str, states: Mapping[str, bool]) -> str:
    return "\n".join(
        f"{box[1]}[{'x' if states[key] else ' '}{line[box.end(2) :]}"
        if box and key in states
        else line
        for line, key, box in _boxes(text)
    )


def _boxes(text: str) -> Iterator[tuple[str, str, re.Match[str] | None]]:
    seen = Counter[str]()
    for line, fence in _lines(text):
        box = None if fence else BOX.match(line)
        label = box[3] if box else ""
        yield line, f"{label}\n{seen[label]}" if seen[label] else label, box
        seen[label] += 1


def closed(text: str) -> str:
    """A code block that is left open would turn the code after it into Markdown, logs too."""
    *_, (_, fence) = _lines(f"{text}\n")
    return f"{text}\n{fence}" if fence else text


def fill(
    form: str, parts: Mapping[str, str], ticked: Collection[str], ran: Callable[[str], str]
) -> str:
    """`ran` gives the runs on a device. No part is lost: one that has no section gets its own."""
    form = BOX.sub(
        lambda box: f"{box[1]}[{'x' if box[3] in ticked else ' '}] {box[3]}", _COMMENT.sub("", form)
    )
    sections = _sections(form)
    first = {each.kind: each for each in reversed(sections)}
    for each in sections:
        each.text, blanks = _ISSUE_BLANK.subn("", each.text)
        if blanks:
            first.setdefault("issues", each)
    if "description" not in first:
        first["description"] = Section("", "")
        sections.insert(0, first["description"])
    if testing := first.get("testing"):
        testing.text = _EMPTY_CODE.sub(lambda found: _runs(found[1], ran), testing.text)
    else:
        testing = first["testing"] = Section(parts["testing-heading"].strip(), "")
        after = max(_position(sections, first.get(kind)) for kind in ("description", "issues"))
        sections.insert(after + 1, testing)

    # The author can write under any of the template's headings.
    named = {each.name: each for each in sections if each.heading}
    # Prose that was taken from a pull request has a copy of the form, as someone else ticked it.
    asked = labels(form)
    lines = (line for line, _, box in _boxes(parts["prose"]) if not box or box[3] not in asked)
    for own in _sections("\n".join(lines)):
        if own.name in named:
            if own.text.strip() != named[own.name].text.strip():
                named[own.name].add(own.text)
        else:
            first["description"].add(f"{own.heading}\n{own.text}")
    for kind in ("description", "disclosure", "issues", "testing"):
        first.get(kind, first["description"]).add(parts[kind])
    above = "See the description."
    linked = above if _ISSUE.search(parts["prose"]) else "None is linked."
    for kind, text in (("motivation", above), ("issues", linked)):
        if kind in first and not first[kind].text.strip():
            first[kind].add(text)
    pieces = [parts["lead"], *(text for each in sections for text in (each.heading, each.text))]
    return "\n\n".join(each.strip("\n") for each in pieces if each.strip())


def _position(sections: list[Section], section: Section | None) -> int:
    return next((at for at, each in enumerate(sections) if each is section), -1)


def _runs(label: str, ran: Callable[[str], str]) -> str:
    """An empty code block asks for what was run, on the kind of device that its label names."""
    devices = {
        "neuron": r"neuron|trainium",
        "cuda": r"gpu|cuda",
        "cpu": r"\blocal|\bcpu|\b(no|without)\b",
    }
    asked = "cpu" if _LACKING.search(label) else label
    device = next((name for name, said in devices.items() if re.search(said, asked, re.I)), None)
    return f"{label}\n\n{fenced(ran(device) if device else 'See the validations below.')}"


def _sections(text: str) -> list[Section]:
    found = [Section("", "")]
    for line, fence in _lines(text):
        if not fence and _HEADING.fullmatch(line):
            found.append(Section(line, ""))
        else:
            found[-1].text += f"{line}\n"
    return found


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line, and the fence, with its indent, of the code block that it is in."""
    fence = ""
    for line in text.split("\n"):
        found = _FENCE.fullmatch(line)
        yield line, fence
        if found and not fence:
            fence = line[: found.end(1)]
        elif found and found[1].startswith(fence.lstrip()) and not found[2].strip():
            fence = ""
