"""Which boxes of a pull request template may be ticked."""

import re
from collections.abc import Iterable, Sequence

from upstreamer.model.patch import Patch
from upstreamer.model.verdicts import Judgement, result_of

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_tests?)\.\w+$")
_TEST = re.compile(rb"\s*(?:(?:async +)?def +test|TEST(?:_[FP])?\()")


def shown(
    patches: Iterable[Patch], judgements: Sequence[Judgement], *, states_ai_help: bool
) -> list[str]:
    """Regexes for whole labels. A label that claims anything more is left to the author."""
    files = [file for patch in patches for file in patch.diff.files if not file.deletes]
    tests = (file for file in files if _TEST_FILE.search(file.new_path))
    lines = [line for file in tests for hunk in file.hunks for line in hunk.lines]
    marks = [line[:1] for line in lines if _TEST.match(line[1:])]
    gains_test = marks.count(b"+") > marks.count(b"-")
    result = result_of(judgements)
    has_suite = any(each.validation.program == "pytest" for each in judgements)
    whose = r"(i( have|'ve)? )?"
    labels = {
        r"bug ?fix": result == "proven",
        rf"{whose}added or updated (the )?tests( for this change)?": any(
            line[:1] == b"+" for line in lines
        ),
        rf"{whose}added (new )?tests|did you write any new( necessary)? tests": gains_test,
        rf"{whose}ran the tests,? or explained\b[\w ]* why\b[\w ]*": has_suite
        and result != "failed",
        r"(said|stated|disclosed)\b[\w ]* (if|whether) an ai [\w ]+( \(see .*\))?": states_ai_help,
    }
    return [label for label, holds in labels.items() if holds]


def choose(
    labels: Sequence[str], by_evidence: Iterable[str], by_author: Iterable[str]
) -> tuple[set[str], list[str]]:
    """The labels to tick, and what is wrong with the author's choices."""
    patterns = list(by_evidence)
    ticked = {
        label
        for label in labels
        if any(re.fullmatch(each, label.lower().rstrip(".?! ")) for each in patterns)
    }
    faults = []
    for words in by_author:
        exact = [each for each in labels if words.lower() == each.lower()]
        found = exact or [each for each in labels if words.lower() in each.lower()]
        if len(found) == 1:
            ticked.update(found)
        else:
            faults.append(f"ticked: {words!r} is in {len(found)} boxes' labels, so it ticks none")
    return ticked, faults
