"""Shell text that repeats the validations in an empty folder, with only git, Python and pip.

It writes a script and its files into `reproduce/`, and runs that in a shell of its own, so no
failure can end the reader's shell. `templates/reproduce.sh.j2` is the script. It builds each side
as `upstream/side_trees.py` does, but from the series' files and evidence alone.
"""

import base64
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from upstreamer.base.pull_links import parse_pull_link
from upstreamer.describe import commands
from upstreamer.describe.facts import ValidationFacts
from upstreamer.describe.templates import environment, rendered
from upstreamer.describe.variables import TemplateVariables
from upstreamer.evidence.run import LIMITS, SideName
from upstreamer.evidence.verdicts import Judgement
from upstreamer.harness.shared.credentials import WITHHELD, without_credentials
from upstreamer.patches.patch import Patch
from upstreamer.redaction.redactor import Redactor
from upstreamer.upstream import releases, series_tests
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace, is_local_path
from upstreamer.workspace.pin import parse_release_file
from upstreamer.workspace.settings import as_shell

_FOLDER = "reproduce"
# Markdown or a terminal would change these. The last are bytes that are not UTF-8.
_NOT_PASTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f\udc80-\udcff]")
_GITHUB_OVER_SSH = re.compile(r"(?:ssh://)?git@github\.com[:/]")
# A run that may hang is stopped after this many seconds, plus a multiple of what the runs took.
_STARTUP_SECONDS, _SLOWER_MACHINE = 60, 5


@dataclass(frozen=True)
class Pushed:
    """The commit of a pull request, and the repository that serves it."""

    url: str
    commit: str


@dataclass(frozen=True)
class Reproduction:
    text: str
    asks_for: Sequence[str]  # the variables that the reader must set first
    is_cut: bool  # a local path or a secret was removed from it


@dataclass(frozen=True)
class _Side:
    name: SideName
    expected: str  # `pass` or `fail`, by its exit code
    runs: int
    limit: int | None  # seconds
    hides_failure: bool  # it failed, and exited with 0


@dataclass(frozen=True)
class _Check:
    facts: ValidationFacts
    sides: list[_Side]
    is_optional: bool  # it never ran, so it runs only if the reader asks for its device
    env: str
    program: str
    build: str
    lent_tests: list[str]
    overlaid: list[str]  # the installed packages that the patched files are laid over


@dataclass(frozen=True)
class _Diff:
    path: str
    data: bytes
    doubtful: list[tuple[str, str]]  # old and new paths of files that a release may not ship


class Reproducer:
    def __init__(
        self,
        workspace: Workspace,
        variables: TemplateVariables,
        judgements: Sequence[Judgement],
        conventions: Conventions,
        redactor: Redactor,
    ) -> None:
        self._workspace, self._variables, self._redactor = workspace, variables, redactor
        self._series = series = variables.series
        self._url = public_url(series.upstream.git, conventions)
        some_ran = any(judgement.verdict != "skipped" for judgement in judgements)
        self._checks = [
            _check(series, facts, judgement, some_ran, redactor)
            for facts, judgement in zip(variables.validations, judgements, strict=True)
        ]
        self._loaded = {path for one in judgements for run in one.runs for path in run.loaded}

    def choices(self, pushed: Pushed | None) -> list[Reproduction]:
        """The ways to get the change, best first: its pushed commit, its diff, its pull request."""
        if pushed:
            return [self._script(without_credentials(pushed.url), shlex.quote(pushed.commit))]
        series, choices = self._series, []
        patches = series.stack.values()
        if not any(self._redactor.is_private(_as_text(p.diff.text())) for p in patches):
            choices.append(self._script(self._url, None))
        if not series.settings.pin.file:  # a pull request is never on a release
            link = parse_pull_link(series.settings.pull_request)
            number = link.number if link else None
            ref = f"pull/{number}/head" if number else '"pull/$PULL_REQUEST/head"'
            choices.append(self._script(self._url, ref, [] if number else ["PULL_REQUEST"]))
        return choices

    def _script(self, url: str | None, ref: str | None, asks: Sequence[str] = ()) -> Reproduction:
        """With no `ref` to fetch, the text holds the diffs."""
        series, variables, pin = self._series, self._variables, self._series.settings.pin
        asks_for = [*([] if url or pin.file else ["UPSTREAM_URL"]), *asks]
        below = [] if ref else self._diffs("stacked-on", series.below.values())
        change = [] if ref else self._diffs("change", series.patches.values())
        setup = dict(zip(series.setup, self._diffs("setup", series.setup.values()), strict=True))
        patches = (*series.below.values(), *series.patches.values(), *series.setup.values())
        given = {
            "series": series,
            "checks": self._checks,
            "asks_for": asks_for,
            "url": shlex.quote(url) if url else '"$UPSTREAM_URL"',
            "ref": ref,
            "release": pin.file and parse_release_file(pin.file)[0],
            "selectors": releases.selectors(pin.file) if pin.file else [],
            "below": below,
            "change": change,
            "setup": setup,
            "patched": sorted({path for patch in patches for path in patch.diff.paths}),
            "left_out": variables.left_out,
            "has_files": bool(variables.sources or variables.left_out),
        }
        script = rendered(environment(self._workspace.templates), "reproduce.sh.j2", given)

        private = {"run.sh": script, **{diff.path: _as_text(diff.data) for diff in setup.values()}}
        private |= {f"files/{path}": text for path, text in variables.sources.items()}
        files = {path: self._redactor.written(text) for path, text in private.items()}
        is_cut = (
            files != private
            or any(".../" in check.env for check in self._checks)
            or WITHHELD in "".join(files.values())
        )
        # The commits are published as they are, so the paths in them stay.
        files |= {diff.path: _as_text(diff.data) for diff in (*below, *change)}
        root = self._workspace.root
        programs = [
            f"files/{path}" for path in variables.sources if os.access(root / path, os.X_OK)
        ]
        return Reproduction(_pasted(files, programs), asks_for, is_cut)

    def _diffs(self, stem: str, patches: Iterable[Patch]) -> list[_Diff]:
        is_release = self._series.settings.pin.file is not None
        return [
            _Diff(
                f"{stem}-{number}.diff",
                patch.diff.text(),
                [
                    (file.old_path, file.new_path)
                    for file in patch.diff.files
                    if is_release and not file.creates and file.new_path not in self._loaded
                ],
            )
            for number, patch in enumerate(patches, 1)
        ]


def public_url(git: str | None, conventions: Conventions) -> str | None:
    """Where a stranger can fetch the upstream, if the settings say so."""
    if conventions.repository and conventions.api is None and not _is_remote(git):
        return f"https://github.com/{conventions.repository}.git"
    if git is None or not _is_remote(git):
        return None
    url = without_credentials(_GITHUB_OVER_SSH.sub("https://github.com/", git))
    # Any user of an SSH address but `git` is a person's account, and a query may hold a token.
    return re.sub(r"^(?!git@)[^/@:]+@", "", url).partition("?")[0]


def _is_remote(git: str | None) -> bool:
    return git is not None and not is_local_path(git) and not git.startswith("file:")


def _check(
    series: StoredSeries,
    facts: ValidationFacts,
    judgement: Judgement,
    some_ran: bool,
    redactor: Redactor,
) -> _Check:
    validation, upstream, run = judgement.validation, series.upstream, judgement.runs[-1]
    # An override may be a path or a host of the machine that ran it.
    redact: Callable[[str], str] = redactor.printed if "env" in run.overrides else str
    # Of the inherited variables, numbers are switches; the others name parts of that machine.
    env = {name: value for name, value in run.variables.items() if value.isdecimal()}
    env |= {} if facts.device.is_accelerator else {facts.device.variable: ""}
    env |= validation.env
    folders = [*upstream.import_path, *filter(None, env.pop("PYTHONPATH", "").split(":"))]
    python_path = f"PYTHONPATH={':'.join(map(_from_here, folders))}"
    names: list[SideName] = ["after"] if validation.role == "new" else ["before", "after"]
    packages = upstream.packages or sorted(judgement.after.side.imported) or [series.upstream_name]
    return _Check(
        facts=facts,
        sides=[_side(judgement, name) for name in names],
        is_optional=some_ran and judgement.verdict == "skipped",
        env=redact(" ".join([*commands.assignments(env), python_path])),
        program=commands.program(validation),
        build=as_shell(validation.build_command(upstream)),
        lent_tests=_lent_tests(series, judgement),
        overlaid=list(packages) if validation.overlays(upstream) else [],
    )


def _from_here(folder: str) -> str:
    """Absolute, since a test may start Python in another folder."""
    path = posixpath.normpath(folder)
    if path.startswith("/"):
        return shlex.quote(path)
    return '"$PWD"' if path == "." else f'"$PWD"/{shlex.quote(path)}'


def _side(judgement: Judgement, name: SideName) -> _Side:
    validation, tally = judgement.validation, judgement.tally(name)
    side, cause = tally.side, tally.side.cause
    if side.status not in ("passed", "failed"):  # then expect what it is meant to do
        is_red = name == "before" and validation.role == "proof"
        return _Side(name, "fail" if is_red else "pass", 1, None, hides_failure=False)
    fails = any(rank.exit_code != 0 for rank in side.ranks)
    limit = None
    # Without the harness, pytest's ranks go on to other tests after a failure, and can deadlock.
    is_suite = validation.program == "pytest" and not validation.once and validation.ranks > 1
    if cause and (cause.kind in LIMITS or cause.waiting or is_suite):
        seconds = max(judgement.before.side.seconds, judgement.after.side.seconds)
        limit = round(min(validation.timeout, _STARTUP_SECONDS + _SLOWER_MACHINE * seconds)) or 1
    runs = tally.total if judgement.varies else 1
    return _Side(name, "fail" if fails else "pass", runs, limit, bool(cause) and not fails)


def _lent_tests(series: StoredSeries, judgement: Judgement) -> list[str]:
    """The tests that the before side gets from the after side. A run lists only those it loaded."""
    files = [file for patch in series.patches.values() for file in patch.diff.files]
    known = {path for run in judgement.runs for path in run.lent_tests}
    present: set[str] = set()
    for file in files:
        if file.deletes or file.has_header(b"rename "):
            present.discard(file.old_path)
        # A release may lack a file that a patch changes.
        is_there = file.creates or file.new_path in known or not series.settings.pin.file
        if is_there and not file.deletes:
            present.add(file.new_path)
    changed = sorted({path for file in files for path in (file.old_path, file.new_path)})
    return [
        path for path in series_tests.lent_among(changed, judgement.validation) if path in present
    ]


def _pasted(files: Mapping[str, str], programs: Sequence[str]) -> str:
    paths = {path: f"{_FOLDER}/{path}" for path in files}
    folders = {posixpath.dirname(path) for path in paths.values()}
    deepest = [one for one in folders if not any(other.startswith(f"{one}/") for other in folders)]
    steps = [shlex.join(["mkdir", "-p", *sorted(deepest)])]
    steps += [_writing(paths[path], text) for path, text in files.items()]
    steps += [shlex.join(["chmod", "+x", paths[path]]) for path in programs]
    return "\n\n".join([*steps, f"bash {paths['run.sh']}\n"])


def _writing(path: str, text: str) -> str:
    """The command that writes this file."""
    program = "cat"
    if _NOT_PASTABLE.search(text):
        data = text.encode(errors="surrogateescape")
        program, text = "base64 -d", base64.encodebytes(data).decode()
    end, lines = "EOF", text.removesuffix("\n").split("\n")
    while end in lines:
        end += "_"
    return "\n".join([f"{program} > {shlex.quote(path)} <<'{end}'", *lines, end])


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
