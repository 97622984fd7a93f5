"""The HTML page and the Markdown summary, from their templates."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path

import jinja2

from upstreamer.describe import templates
from upstreamer.evidence.wording import counted, in_utc
from upstreamer.report.scrub import CUT
from upstreamer.report.view import Overview, tone

SUMMARY_LIMIT = 1_000_000  # bytes; GitHub drops a step summary of more than 1 MiB
_OLD_DAYS = 2  # a nightly job makes nothing older
# Whole, and with no character that could end a Markdown link or its table cell.
_LINK = re.compile(r"https?://[\w.:-]+(/[\w./%#?=&~+-]*)?", re.A)


def html(folder: Path, overview: Overview) -> str:
    environment = _environment(folder, overview, autoescape=True)
    return templates.rendered(environment, "report.html.j2", {"report": overview})


def markdown(folder: Path, overview: Overview) -> str:
    """Quotes go first, then the details, and last the rows of the least urgent series."""
    environment = _environment(folder, overview, autoescape=False)
    every = len(overview.entries)
    fewer = [(0, every >> halvings) for halvings in range(every.bit_length() + 1)]
    for detail, rows in [(2, every), (1, every), *fewer]:
        context = {"report": overview, "detail": detail, "entries": overview.entries[:rows]}
        text = templates.rendered(environment, "report.md.j2", context)
        if len(text.encode(errors="replace")) <= SUMMARY_LIMIT:
            break
    return text


def _environment(folder: Path, overview: Overview, autoescape: bool) -> jinja2.Environment:
    environment = templates.environment(folder, autoescape)
    environment.filters.update(
        tone=tone, when=in_utc, age=partial(_age, overview.made), counted=counted, marked=marked
    )
    environment.tests.update(link=_LINK.fullmatch)
    return environment


def _age(now: datetime, moment: datetime) -> str:
    """Nothing for what is recent."""
    days = (now - moment.astimezone(UTC)).days
    return f"{days} days old" if days >= _OLD_DAYS else ""


def marked(diff: str) -> list[tuple[str, str]]:
    """Each run of lines of one kind, with that kind."""
    runs = groupby(_kinds(diff), lambda line: line[0])
    return [(kind, "\n".join(line for _, line in run)) for kind, run in runs]


def _kinds(diff: str) -> Iterator[tuple[str, str]]:
    """A removed line can look like a file's header, and is none."""
    in_header = False
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith("diff --git "):
            in_header = True
            old, _, new = line.removeprefix("diff --git a/").partition(" b/")
            yield "file", new if new == old else line
        elif line.startswith(("@@", CUT)):
            in_header = False
            yield "hunk", line
        elif not in_header:
            yield {"+": "add", "-": "del"}.get(line[:1], "same"), line
        elif not line.startswith(("--- ", "+++ ")):
            yield "hunk", line
