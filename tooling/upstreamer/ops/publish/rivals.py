"""Open pull requests that may already fix the same bug."""

import re
from dataclasses import dataclass

from upstreamer.adapters.forge.api import Forge
from upstreamer.model.definitions import Outline
from upstreamer.model.errors import UpstreamerError
from upstreamer.ops.trees import Built

_MOST_TERMS = 10  # GitHub allows 30 searches a minute
_SHORTEST_TERM, _LONGEST_TERM = 4, 100


@dataclass(frozen=True)
class Rival:
    number: int
    url: str
    title: str
    names: list[str]  # the issues and symbols that it shares with the series


def search(
    forge: Forge, issues: list[int], built: Built, own: set[int]
) -> tuple[list[Rival], list[str]]:
    """The rivals, and notes on what the search could not see."""
    terms = [*map(str, issues), *_symbols(built)]
    asked, notes = terms[:_MOST_TERMS], []
    if not terms:
        return [], ["no search for similar pull requests: the series names no issue or symbol"]
    if terms != asked:
        notes.append(
            f"the search for similar pull requests left out {', '.join(terms[_MOST_TERMS:])}"
        )
    try:
        candidates, complete = forge.open_pulls_naming(asked)
    except UpstreamerError as error:
        return [], [f"the search for similar pull requests failed: {error.message}"]
    notes += ["the search for similar pull requests was incomplete"] * (not complete)
    found = []
    for each in sorted(candidates, key=lambda pull: pull.number):
        text = f"{each.title}\n{each.body or ''}"
        names = [
            f"#{term}" if term.isdecimal() else term
            for term in asked
            if re.search(rf"(#|/issues/){term}\b" if term.isdecimal() else rf"\b{term}\b", text)
        ]
        if names and each.number not in own:
            found.append(Rival(each.number, each.html_url, each.title, names))
    return found, notes


def _symbols(built: Built) -> list[str]:
    """The definitions that the series changes, by the innermost name that tells something."""
    repository, found, plain = built.repository, [], []
    diff = repository.diff(built.base, built.tip, 0)
    entries = repository.entries(built.base, diff.paths)
    for file in diff.files:
        if file.hunks and entries.get(file.old_path, ("",))[0].startswith("100"):
            outline = Outline(file.old_path, repository.blob(entries[file.old_path][1]))
            for hunk in file.hunks:
                # Added lines belong to the definition that the line above them is in.
                first, removed = hunk.start, len(hunk.side(b"-"))
                for index in range(first, first + removed) if removed else [max(first - 1, 0)]:
                    parts = (outline.enclosing(index) or "").split(".")
                    found += [name for name in parts if _is_telling(name)][-1:]
                    plain += [name for name in parts if _is_word(name)][-1:]
    return list(dict.fromkeys(found or plain))


def _is_word(name: str) -> bool:
    """Searched for only where no name tells more."""
    is_usual = name in ("forward", "backward", "main") or name.startswith("__")
    return not is_usual and _SHORTEST_TERM <= len(name) <= _LONGEST_TERM


def _is_telling(name: str) -> bool:
    """Not `forward` or `__init__`, which half of all pull requests name."""
    has_two_words = re.search(r"[^_]_+[^_]|[a-z][A-Z]|[A-Z]{2}[a-z]", name)
    return bool(has_two_words) and not name.startswith("__") and len(name) <= _LONGEST_TERM
