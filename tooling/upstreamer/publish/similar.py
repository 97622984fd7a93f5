"""Finds open pull requests that name the same issues or symbols, and so may fix the same bug."""

import re
from dataclasses import dataclass

from upstreamer.base.errors import UpstreamerError
from upstreamer.base.pull_links import parse_pull_link
from upstreamer.describe.describe import Description
from upstreamer.patches.outline import Outline
from upstreamer.publish.forge.interface import Forge, PullRequest
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.conventions import issue_numbers

_MOST_TERMS = 10  # GitHub allows 30 searches a minute
# Names that are worth a search: those of several words, and failing those, uncommon single words.
_COMPOUND = re.compile(r"(?!__)(?=.*([^_]_+[^_]|[a-z][A-Z]|[A-Z]{2}[a-z])).{1,100}")
_UNCOMMON = re.compile(r"(?!__|(forward|backward|main)$).{4,100}")


@dataclass(frozen=True)
class SimilarPull:
    number: int
    url: str
    title: str
    names: list[str]  # the issues and symbols that it shares with the series


def search(
    forge: Forge, description: Description, built: SeriesCommits, own: PullRequest | None
) -> tuple[list[SimilarPull], list[str]]:
    """The similar pull requests, and notes on what the search could not see."""
    # The issues of other repositories, such as torch's, count too.
    issues = issue_numbers(description.series.settings.issues, description.variables.prose, None)
    if not (terms := [*map(str, issues), *_changed_symbols(built)]):
        return [], ["no search for similar pull requests: the series names no issue or symbol"]
    asked, left_out = terms[:_MOST_TERMS], terms[_MOST_TERMS:]
    try:
        candidates, is_complete = forge.search(asked)
    except UpstreamerError as error:
        return [], [f"the search for similar pull requests failed: {error.message}"]
    gaps = [f"left out {', '.join(left_out)}"] if left_out else []
    gaps += [] if is_complete else ["was incomplete"]

    links = [
        own.number if own else None,
        *(entry.pull_request for entry in description.variables.stack),
    ]
    ours = {link.number for link in map(parse_pull_link, links) if link}
    similar = []
    for pull in sorted(candidates, key=lambda pull: pull.number):
        text = f"{pull.title}\n{pull.body}"
        names = [
            f"#{term}" if term.isdecimal() else term
            for term in asked
            if re.search(rf"(#|/issues/){term}\b" if term.isdecimal() else rf"\b{term}\b", text)
        ]
        if names and pull.number not in ours:
            similar.append(SimilarPull(pull.number, pull.url, pull.title, names))
    return similar, [f"the search for similar pull requests {gap}" for gap in gaps]


def _changed_symbols(built: SeriesCommits) -> list[str]:
    """For each changed line, the innermost definition around it whose name is worth a search."""
    repository, compound, uncommon = built.repository, [], []
    for file in repository.diff(built.base, built.tip, 0).files:
        if source := repository.content(repository.entry(built.base, file.old_path)):
            outline = Outline(file.old_path, source)
            for hunk in file.hunks:
                # Added lines belong to the definition that the line above them is in.
                removed = range(hunk.start, hunk.start + len(hunk.side(b"-")))
                for line in removed or [max(hunk.start - 1, 0)]:
                    names = (outline.enclosing(line) or "").split(".")
                    compound += list(filter(_COMPOUND.fullmatch, names))[-1:]
                    uncommon += list(filter(_UNCOMMON.fullmatch, names))[-1:]
    return list(dict.fromkeys(compound or uncommon))
