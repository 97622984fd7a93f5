"""Prose from commit messages."""

from datetime import UTC, datetime

import pytest

from upstreamer.describe.commit_prose import from_commits
from upstreamer.patches.diff import Diff
from upstreamer.patches.patch import Patch

WRAPPED = "The ranks added their values up, and after that nothing divided\nthe sum by the size."
JOINED = WRAPPED.replace("\n", " ")


def prose(*messages):
    when = datetime.now(UTC)
    return from_commits([Patch.of_commit("A", "a@b", when, text, Diff()) for text in messages])


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("Summary: Pull Request resolved: https://x/1\n\nDifferential Revision: D1", ""),
        (f"## Summary\n<!-- Say why -->\n{WRAPPED}\n\nSigned-off-by: A <a@b>", JOINED),
        (f"Why.\n\n## Fix\n- {WRAPPED}", f"Why.\n\n**Fix**\n\n- {JOINED}"),
        ("Why.\n\nStack from [ghstack](x)\n(oldest at bottom):\n* #2\n* __->__ #1\n", "Why."),
        ("Before: 2\nAfter: 1\n\nFixes: #12",) * 2,
        (f"```\nSummary: a log\nTasks: 3\n{WRAPPED}\n```",) * 2,
    ],
)
def test_only_what_the_author_says_is_kept_and_paragraphs_are_unwrapped(body, text):
    assert prose(f"Subject\n\n{body}\n").text == text


def test_each_commit_of_several_is_under_its_subject():
    text = prose("First\n\nSummary:\nOne.\n", "Second\n").text
    assert text == "**First**\n\nOne.\n\n**Second**"


def test_a_long_message_leads_with_the_start_of_its_cause_and_of_its_fix():
    more = "\n\n".join([WRAPPED] * 20)
    told = prose(f"Subject\n\n# Cause\nLost.\n\n{more}\n\n**Fix:** Divide.\n\n# Testing\nBy hand.")
    assert told.excerpt.startswith("**Cause**\n\nLost.")
    assert told.excerpt.endswith("[…]\n\n**Fix:** Divide.")
    assert told.excerpt.count(JOINED) < 10
    assert (told.text.count(JOINED), told.test_notes) == (20, "By hand.")
