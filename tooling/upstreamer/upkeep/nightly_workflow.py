"""The nightly workflow for GitHub Actions, and where it gets upstreamer."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from upstreamer.base.errors import InputError
from upstreamer.describe import templates
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.workspace.paths import Workspace

_FILE = ".github/workflows/upstreamer-nightly.yml"
# Never a bare name: on an index, that would be a stranger's package. No quote, `$` or space either.
_SOURCE = re.compile(r"((git\+)?https://[\w@:/.+~%#=&?-]+|\.\.?(/[\w/.+-]*)?)", re.A)
_NO_SOURCE = (
    "the workflow does not know where to get upstreamer, and fails until you set the repository "
    "variable UPSTREAMER_SOURCE to a URL for pip, such as git+https://HOST/OWNER/upstreamer@COMMIT"
)


@dataclass(frozen=True)
class Workflow:
    path: Path
    text: bytes
    note: str | None


def plan_workflow(workspace: Workspace, source: str | None) -> Workflow:
    if source is None:
        source = _installed_from()
    elif without_credentials(source) != source:
        raise InputError("--install-from holds credentials, and the workflow will be committed")
    elif not _SOURCE.fullmatch(source):
        raise InputError(
            f"--install-from {source!r} is not something that a runner can install",
            "Give git+https://HOST/OWNER/REPOSITORY@COMMIT, the https URL of a wheel, or a path "
            "from the workspace that starts with ./ (upstreamer is on no package index).",
        )
    # GitHub looks for workflows only at the top of a repository.
    above = (workspace.root, *workspace.root.parents)
    top = next((folder for folder in above if (folder / ".git").exists()), workspace.root)
    folder = workspace.root.relative_to(top).as_posix()
    if "${{" in folder or not folder.isprintable():
        raise InputError(f"a workflow cannot name the folder {folder!r}")
    context = {
        "source": source,
        "folder": json.dumps(folder, ensure_ascii=False),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",  # the series work with it
    }
    text = templates.rendered(templates.environment(workspace.templates), "nightly.yml.j2", context)
    return Workflow(top / _FILE, text.encode(), None if source else _NO_SOURCE)


def _installed_from() -> str | None:
    """The very commit that is running, if pip took it from a repository that a runner can reach."""
    with suppress(metadata.PackageNotFoundError, ValueError, KeyError, TypeError):
        origin = json.loads(metadata.distribution("upstreamer").read_text("direct_url.json") or "")
        url, version = without_credentials(origin["url"]), origin["vcs_info"]
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        source = f"{version['vcs']}+{url}@{version['commit_id']}{inside}"
        return source if _SOURCE.fullmatch(source) else None
    return None
