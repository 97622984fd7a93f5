"""JUnit XML: a suite for each series, and a case for each validation.

Only a current good verdict of an active series is a pass.
"""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from upstreamer.evidence.wording import in_utc
from upstreamer.report.view import Overview, RebaseView, SeriesView, ValidationView, tone

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_NIGHTLY_TAGS = {"bad": "failure", "warn": "skipped", "info": "skipped"}


def render(overview: Overview) -> str:
    root = Element("testsuites", name="upstreamer")
    for entry in overview.entries:
        suite = SubElement(root, "testsuite", name=entry.name)
        suite.set("timestamp", f"{overview.made:%Y-%m-%dT%H:%M:%S}")
        _fill(suite, entry)
        step = f"next: {entry.next_command or 'nothing'}  # {entry.next_reason}"
        SubElement(suite, "system-out").text = step  # few viewers show a suite's properties
        _count(suite)
    _count(root)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _fill(suite: Element, entry: SeriesView) -> None:
    properties = SubElement(suite, "properties")
    pull = entry.pull and f"{entry.pull.url}: {entry.pull.summary}"
    in_full = entry.headline if entry.headline != entry.word else None
    named = {"result": entry.word, "headline": in_full, "pin": entry.pin, "pull_request": pull}
    named |= {"next": entry.next_command, "backport": entry.backport}
    for name, value in named.items():
        if value:
            SubElement(properties, "property", name=name, value=value)
    if entry.error:
        _case(suite, "(series)", "error", "error", entry.error)
        return
    for check in entry.checks:
        _check(suite, entry, check)
    # Or guards alone would make a suite of nothing but passes.
    if entry.result == "unproven":
        _case(suite, "(series)", "skipped", "unproven", "no proof has run")
    if entry.nightly and entry.is_carried:
        _nightly(suite, entry.nightly, is_back=entry.state != "active")


def _check(suite: Element, entry: SeriesView, check: ValidationView) -> None:
    tags = {"good": None, "plain": "skipped"}
    tag, why = tags.get(tone(check.word), "failure"), check.why
    if entry.state != "active":
        tag, why = "skipped", f"{why}; the series is {entry.state}"
    name = f"{check.name} [{check.overrides}]" if check.overrides else check.name
    lines = [f"{check.word}: {why}"]
    if facts := check.facts:
        if facts.ran_on:
            lines.append(f"Ran on {facts.ran_on}, at {check.pin}")
        lines += check.disclosures
        for side in facts.sides if facts.verdict != "skipped" and not check.changed else ():
            lines += filter(None, [f"{side.name}: {side.summary}", side.quote, side.detail])
            for log in side.logs if tag == "failure" else ():
                lines += [f"--- {side.name}, rank {log.rank}, {log.ending}", log.text]
    case = _case(suite, name, tag, check.word, why, check.seconds)
    SubElement(case, "system-out").text = "\n".join(lines)


def _nightly(suite: Element, nightly: RebaseView, *, is_back: bool) -> None:
    """`is_back` says that the bug of a retired series has come back."""
    tag = "failure" if is_back else _NIGHTLY_TAGS.get(nightly.tone)
    where = f"on {nightly.onto}, checked {in_utc(nightly.checked)}"
    why = "; ".join(filter(None, [where, nightly.summary, nightly.reason]))
    case = _case(suite, "(rebase check)", tag, nightly.outcome, why)
    SubElement(case, "system-out").text = "\n".join([f"{nightly.outcome}: {why}", *nightly.details])


def _case(
    suite: Element, name: str, tag: str | None, word: str, why: str, seconds: float = 0.0
) -> Element:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    case.set("time", f"{seconds:.3f}")
    if tag:
        outcome = SubElement(case, tag, message=f"{word}: {why.splitlines()[0] if why else ''}")
        outcome.text = why
        if tag != "skipped":
            outcome.set("type", word)
    return case


def _count(element: Element) -> None:
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    seconds = sum(float(case.attrib["time"]) for case in element.iter("testcase"))
    element.set("time", f"{seconds:.3f}")
