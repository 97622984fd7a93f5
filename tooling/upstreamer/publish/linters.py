"""Run the upstream's linter and type checker on a series.

Each run gets a git checkout of its own, since linters ask git and rewrite files.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from upstreamer.base import files, process
from upstreamer.git.checkout import Checkout
from upstreamer.harness.shared.variables import GIT_LOCATION
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import as_shell

CheckStatus = Literal["ok", "warning", "failed", "unavailable"]
_NO_SUCH_COMMAND = 127
_LINES_SHOWN = 30
_ERROR_LINE = re.compile(r"(.*?\S\.\w+)(?::\d+)+(?:-\d+(?::\d+)?)?(.*)")  # a path, and a position


@dataclass(frozen=True)
class _Outcome:
    code: int
    output: list[str]
    changed: list[str]  # the files that it rewrote

    def failure(self, command: str) -> str:
        return "\n".join([f"`{command}` exits {self.code}", *self.output[-_LINES_SHOWN:]])

    @property
    def errors(self) -> list[tuple[tuple[str, ...], str]]:
        """Each error without its position, which an edit above it moves, and as it was printed."""
        matches = map(_ERROR_LINE.fullmatch, self.output)
        return [(match.groups(), match[0]) for match in matches if match]


def run(
    context: Context, series: StoredSeries, rules: Conventions
) -> Iterator[tuple[str, CheckStatus, str]]:
    """The name, status and detail of each of the two checks that the upstream has."""
    for name, check, setting in (
        ("lint", _lint, rules.lint),
        ("typecheck", _typecheck, rules.typecheck),
    ):
        if not setting:
            continue
        built, command = trees.build(context, series), as_shell(setting)
        if rules.lint_needs and not built.repository.entries(built.tip, [rules.lint_needs]):
            yield name, "warning", f"not run, since the tree has no {rules.lint_needs}"
        else:
            context.say(f"{series.name}: {command}")
            yield name, *check(context, built, command)


def _lint(context: Context, built: trees.SeriesCommits, command: str) -> tuple[CheckStatus, str]:
    linted = _run_at(context, built, built.tip, command)
    if linted.code != 0:
        is_missing = linted.code == _NO_SUCH_COMMAND
        return "unavailable" if is_missing else "failed", linted.failure(command)
    if linted.changed:
        return "failed", f"`{command}` changes {', '.join(linted.changed)}"
    return "ok", command


def _typecheck(
    context: Context, built: trees.SeriesCommits, command: str
) -> tuple[CheckStatus, str]:
    """A type checker's errors depend on what is installed, so only those that are new count."""
    after = _run_at(context, built, built.tip, command)
    if after.code == 0:
        return "ok", command
    before = _run_at(context, built, built.base, command)
    if not after.errors:
        if before.code == 0 or before.errors:
            return "failed", after.failure(command)
        return "warning", f"types were not checked: {after.failure(command)}"
    old = Counter(error for error, _ in before.errors)
    new = Counter(error for error, _ in after.errors) - old
    if not new:
        return "ok", f"{command}: no new errors; without the series it gives {old.total()}"
    # Of errors that differ only in their position, any may be the new one.
    lines = [line for error, line in after.errors if error in new]
    summary = f"`{command}` gives errors that it does not give without the series: {new.total()}"
    return "failed", "\n".join([summary, *lines[:_LINES_SHOWN]])


def _run_at(context: Context, built: trees.SeriesCommits, commit: str, command: str) -> _Outcome:
    with files.scratch(context.cache.scratch) as folder:
        checkout = Checkout(folder / "tree")
        checkout.create(built.repository, built.pin, built.base, commit)
        env = {key: value for key, value in os.environ.items() if key not in GIT_LOCATION}
        env["UPSTREAMER_BASE"] = built.base
        done = process.run(process.guarded(["/bin/sh", "-c", command]), env=env, cwd=checkout.path)
        changed = checkout.git("diff", "--name-only", commit).text.splitlines()
    output = (done.stdout + done.stderr).decode(errors="replace").replace(f"{checkout.path}/", "")
    return _Outcome(done.code, output.strip().splitlines(), changed)
