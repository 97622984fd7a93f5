"""Register an upstream. Nothing is fetched yet."""

import os
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, UsageError
from upstreamer.base.names import FORMAT, as_input_error, check_name
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import is_local_path
from upstreamer.workspace.settings import Upstream
from upstreamer.workspace.tomlfile import quote

_HELP = """
# Folders of the tree that go first on the import path:
# import_path = ["src"]
# Where a wheel's files lie in the git repository:
# release_prefix = "src"
# Where `rebase` goes, if not to the remote's HEAD:
# nightly = "main"

# For `publish`. A `git` on github.com needs none of this.
# [pull_requests]
# repository = "OWNER/NAME"
# api = "https://HOST/api/v3"
# lint = "pre-commit run --all-files"
"""


def add(
    context: Context,
    name: str,
    *,
    git: str | None,
    pypi: str | None,
    import_path: tuple[str, ...] = (".",),
) -> Path:
    if git is None and pypi is None:
        raise UsageError("an upstream needs a source", "Give --git URL, --pypi NAME or both.")
    with as_input_error():
        check_name(name, "upstream")
        Upstream(format=FORMAT, git=git, pypi=pypi)
    if git is not None and is_local_path(git):
        git = os.path.abspath(os.path.expanduser(git))
        if not os.path.exists(git):
            context.say(f"note: {git} does not exist yet")
    elif git is not None and git.startswith("http") and without_credentials(git) != git:
        context.say("note: upstream.toml now holds the URL's credentials; do not commit them")

    workspace = context.workspace
    path = workspace.upstream_file(name)
    with workspace.in_use(context.say), workspace.lock(name, context.say):
        if path.exists():
            raise InputError(
                f"the upstream {name} already exists", f"Edit {workspace.label(path)}."
            )
        sources = [f"{key} = {quote(url)}\n" for key, url in (("git", git), ("pypi", pypi)) if url]
        if import_path != (".",):
            sources.append(f"import_path = [{', '.join(map(quote, import_path))}]\n")
        files.write_atomic(path, f"format = {FORMAT}\n{''.join(sources)}{_HELP}".encode())
    return path
