"""The plain commands that do what a validation's run did: pip, and torchrun or Python."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from upstreamer.evidence.run import Run
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.validate.environments.profiles import other_build
from upstreamer.validate.environments.wanted import name_of
from upstreamer.workspace.needs import METADATA_FILES, NIGHTLY, Needs, Reference
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Install:
    torch: str | None  # the release that the commands name, if they name one
    commands: list[str]


def install(needs: Needs, validation: Validation, run: Run) -> Install:
    """pip's commands for the versions that `run` recorded, or else for what the series asks."""
    release, versions = _torch_release(needs, run), run.versions
    if needs.environment == "as-is":
        return Install(release, [])
    has_run = "torch" in versions
    torch = "torch" if has_run else needs.torch_requirement
    torch = f"torch=={release}" if release else torch
    packages = [_with_version(text, versions) for text in run.requirements or needs.packages]
    if not has_run:
        packages += [word for file in needs.references.values() for word in _as_arguments(file)]
    elif run.requirements and run.validation != validation.name and validation.device == "cuda":
        # A validation that never ran borrows the versions of a CPU run, but not its builds.
        packages = [other_build(text, cuda=True) for text in packages]
    lacks_pytest = not any(re.match(r"pytest(?![\w.-])", text) for text in packages)
    pytest = [_with_version("pytest", versions)] if validation.program == "pytest" else []
    pytest = pytest if lacks_pytest else []
    # In one command with torch, no package can bring another torch.
    wanted = [[torch, *packages, *pytest]]
    if packages and needs.dependencies is False:
        wanted = [[torch, *pytest], ["--no-deps", *packages]]
    pip = [
        "pip",
        "install",
        *(["--extra-index-url", needs.extra_index] if needs.extra_index else []),
    ]
    return Install(release, [shlex.join([*pip, *arguments]) for arguments in wanted])


def _with_version(text: str, versions: Mapping[str, str]) -> str:
    requirement = Requirement(text)
    if requirement.url or (version := versions.get(name_of(requirement))) is None:
        return text
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}=={version.partition('+')[0]}"


def _torch_release(needs: Needs, run: Run) -> str | None:
    """The torch that ran, if pip can find it. A container's own pre-release is on no index."""
    try:
        version = Version(run.versions.get("torch") or needs.torch or "")
    except InvalidVersion:
        return None
    is_on_an_index = needs.extra_index or (needs.torch == NIGHTLY and needs.environment != "as-is")
    return version.public if is_on_an_index or not version.is_prerelease else None


def _as_arguments(reference: Reference) -> list[str]:
    if reference.kind == "list":
        return ["-r", reference.path]
    if reference.kind == "group":
        return ["--group", f"{reference.path}:{reference.names[0]}"]
    parent, name = posixpath.split(reference.path)
    folder = posixpath.normpath(parent) if name in METADATA_FILES else reference.path
    extras = f"[{','.join(reference.names)}]" if reference.names else ""
    return [f"{folder if folder == '.' else f'./{folder}'}{extras}"]


def program(validation: Validation) -> str:
    torchrun = f"-m torch.distributed.run --standalone --nproc-per-node={validation.ranks}"
    words = ["python"] if validation.once else ["python", *torchrun.split()]
    if validation.program == "command":
        words = [] if validation.once else [*words, "--no-python"]
    elif validation.program == "pytest":
        words += ["-m", "pytest"]
    return shlex.join(Cleaner().arguments([*words, *validation.arguments]))


def assignments(env: Mapping[str, str]) -> list[str]:
    cleaner = Cleaner()
    return [f"{name}={shlex.quote(cleaner.variable(name, value))}" for name, value in env.items()]


def in_checkout(validation: Validation, import_path: tuple[str, ...]) -> str:
    """The one line to run at the top of a checkout."""
    python_path = ":".join(filter(None, [*import_path, validation.env.get("PYTHONPATH")]))
    env = {**validation.env, "PYTHONPATH": python_path}
    return " ".join([*assignments(env), program(validation)])
