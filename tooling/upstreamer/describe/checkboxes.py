"""Which boxes of a pull request template may be ticked: by the evidence, or by the author."""

import re
from collections.abc import Iterable, Sequence

from upstreamer.evidence.verdicts import Judgement, result_of
from upstreamer.patches.file_kinds import is_test_module
from upstreamer.patches.patch import Patch

_TEST = re.compile(rb"[-+]\s*(?:(?:async +)?def +test|TEST(?:_[FP])?\()")
_I = r"(i( have|'ve)? )?"


def ticked_by_evidence(
    labels: Sequence[str],
    patches: Iterable[Patch],
    judgements: Sequence[Judgement],
    states_ai_help: bool,
) -> set[str]:
    """A label must match as a whole. One that claims anything more is left to the author."""
    files = (file for patch in patches for file in patch.diff.files if not file.deletes)
    hunks = (hunk for file in files if is_test_module(file.new_path) for hunk in file.hunks)
    lines = [line for hunk in hunks for line in hunk.lines]
    adds_lines = any(line.startswith(b"+") for line in lines)
    signs = [line[:1] for line in lines if _TEST.match(line)]
    adds_tests = signs.count(b"+") > signs.count(b"-")
    result = result_of(judgements)
    has_suite = any(judgement.validation.program == "pytest" for judgement in judgements)
    claims = {
        r"bug ?fix": result == "proven",
        rf"{_I}added or updated (the )?tests( for this change)?": adds_lines,
        rf"{_I}added (new )?tests|did you write any new( necessary)? tests": adds_tests,
        rf"{_I}ran the tests,? or explained\b[\w ]* why\b[\w ]*": has_suite and result != "failed",
        r"(said|stated|disclosed)\b[\w ]* (if|whether) an ai [\w ]+( \(see .*\))?": states_ai_help,
    }
    return {
        label
        for label in labels
        for claim, is_true in claims.items()
        if is_true and re.fullmatch(claim, label.lower().rstrip(".?! "))
    }


def ticked_by_author(labels: Sequence[str], phrases: Iterable[str]) -> tuple[set[str], list[str]]:
    """The labels that the `ticked` setting names, and a complaint for each unclear phrase."""
    ticked, complaints = set(), []
    for phrase in phrases:
        exact = [label for label in labels if phrase.lower() == label.lower()]
        named = exact or [label for label in labels if phrase.lower() in label.lower()]
        if len(named) == 1:
            ticked.add(named[0])
        else:
            count = len(named)
            complaints.append(f"ticked: {phrase!r} is in {count} boxes' labels, so it ticks none")
    return ticked, complaints
