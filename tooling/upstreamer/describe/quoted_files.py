"""Which of the workspace's files a description quotes, so that a reviewer can repeat a run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from upstreamer.base.errors import UnavailableError
from upstreamer.base.text import MIB
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import Judgement
from upstreamer.git.ignored import ignored_paths
from upstreamer.harness.shared.digests import ABSENT, LISTING
from upstreamer.redaction.known_secrets import PROGRAMS, is_credentials_file
from upstreamer.redaction.redactor import Redactor


def select(root: Path, judgements: Sequence[Judgement]) -> tuple[dict[str, str], dict[str, str]]:
    """The text of each input that is quoted, and the reason for each that is not, by path.

    Programs are quoted, and the files that a command names. Other inputs may be private data.
    """
    runs = [run for judgement in judgements for run in judgement.runs]
    arguments = [word for judgement in judgements for word in judgement.validation.arguments]
    named = {*arguments, *map(os.path.normpath, re.split(r"""[\s=:;"']+""", " ".join(arguments)))}
    # A link must not bring in a file that could not be quoted under its own name.
    targets = {
        path: os.path.relpath(os.path.realpath(root / path), os.path.realpath(root))
        for run in runs
        for path, digest in run.inputs.files.items()
        if digest != ABSENT and not path.endswith(("/", LISTING))
    }
    inside = {target for target in targets.values() if target.split("/")[0] != ".."}
    ignored = _ignored(root, {*targets, *inside}, runs)

    quoted, left_out = {}, {}
    for path, target in targets.items():
        if {path, target} & ignored:
            left_out[path] = "ignored by git"
        elif target not in inside:
            left_out[path] = "outside the workspace"
        elif is_credentials_file(path) or is_credentials_file(target):
            left_out[path] = "may hold secrets"
        elif (path in named or path.endswith(PROGRAMS)) and (
            text := _text(root / path)
        ) is not None:
            quoted[path] = text
        else:
            left_out[path] = "data or settings"
    return quoted, left_out


def cleaned(path: str, text: str, redactor: Redactor) -> str:
    """Only in Python is an unquoted word after `password=` more likely a name than a secret."""
    return (
        redactor.cleaner.written(text) if path.endswith(".py") else redactor.cleaner.printed(text)
    )


def _ignored(root: Path, paths: set[str], runs: Sequence[Run]) -> set[str]:
    """The paths that git ignores now, or ignored where a run was made."""
    recorded = {path for run in runs for path in run.inputs.ignored}
    try:
        return recorded | ignored_paths(root, paths)
    except UnavailableError:  # without git, only a run that asked git can vouch for a file
        return recorded | paths.difference(*(run.inputs.files for run in runs if run.rules > 1))


def _text(file: Path) -> str | None:
    if not file.is_file() or file.stat().st_size >= MIB:
        return None
    text = file.read_text("utf-8-sig", errors="replace")
    return None if "\0" in text else text
