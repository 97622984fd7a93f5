"""pip, with the user's settings: indexes, links, constraints and proxies are all its business."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from upstreamer.base import process
from upstreamer.base.process import Finished
from upstreamer.harness.shared.credentials import without_credentials, without_forge_tokens

# pip prints this under -vv. 403 and 404 are how an index says that it lacks a package.
_REFUSAL = r"^ *Could not fetch URL \S+: (?!40[34]).*"


def pip(
    *args: str | Path, python: Path | None = None, env: Mapping[str, str] | None = None
) -> Finished:
    """Run our own pip, for `python` if given: an environment then needs no pip of its own."""
    target = ["--python", str(python)] if python else []
    options = ["--disable-pip-version-check", "--no-input", "--no-color"]
    # -P: a folder named pip in the current folder must not be what runs.
    command = [sys.executable, "-P", "-m", "pip", *target, *options, *args]
    env = {**os.environ, **(env or {}), "PIP_REQUIRE_VIRTUALENV": "0"}
    # If the whole setting were dropped, pip would take packages of the same names from PyPI.
    env.update({name: without_credentials(env[name]) for name in _settings_with_forge_tokens()})
    # An orphaned pip could write into an environment that the next command is rebuilding.
    return process.run(process.guarded(command), env=env)


def _settings_with_forge_tokens() -> list[str]:
    dropped = os.environ.keys() - without_forge_tokens(os.environ).keys()
    return sorted(name for name in dropped if name.startswith("PIP_"))


def output(finished: Finished) -> str:
    return without_credentials((finished.stdout + finished.stderr).decode(errors="replace"))


def listed_versions(finished: Finished) -> list[Version]:
    """Those that `pip index versions` printed, oldest first."""
    listed = re.search(r"^Available versions: (.*)", output(finished), re.M)
    versions = []
    for text in listed[1].split(", ") if listed else ():
        with suppress(InvalidVersion):
            versions.append(Version(text))
    return sorted(versions)


def failed_outside(finished: Finished) -> bool:
    """Whether the fault was an index's or the disk's. pip has no exit code that says so."""
    signs = (
        r"^WARNING: Retrying",
        r"^ERROR: (HTTP error|Exception:|Could not install .* OSError)",
        _REFUSAL,
    )
    return finished.code < 0 or re.search("|".join(signs), output(finished), re.M) is not None


def complaint(finished: Finished) -> str:
    """The lines that say why pip failed."""
    text = output(finished)
    lines = re.findall(r"^ERROR: (.*)", text, re.M)[:3]
    if conflict := re.search(r"The conflict is caused by:\n((?: +.*\n)+)", text):
        lines[1:] = [line.strip() for line in conflict[1].splitlines()]
    if "Retrying" in text:
        lines.insert(0, "the package index did not answer")
    elif refusal := re.search(_REFUSAL, text, re.M):
        lines.insert(0, refusal[0].strip())
    reasons = [line[:300] for line in lines] or [finished.complaint]
    reasons += [
        f"pip is not given the forge token in {name}: put the index's password in ~/.netrc"
        for name in _settings_with_forge_tokens()
    ]
    return "; ".join(reasons)
