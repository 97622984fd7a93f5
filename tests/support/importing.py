"""Importing a file's bytes straight into a test's repository, with no workspace around it."""

import io
import subprocess
from dataclasses import dataclass

from support import git
from upstreamer.git.merge import open_merger
from upstreamer.git.repository import Repository
from upstreamer.importing.fit_to_tree import Fitter
from upstreamer.importing.sources import read_files


@dataclass
class Result:
    tree: str
    drafts: list
    notes: str


def take(upstream, data, strip=None):
    """The result of importing `data` onto the branch main."""
    sources = read_files([io.BytesIO(data)], strip)
    with open_merger(Repository(upstream.path / ".git")) as merger:
        fitter, result = Fitter(merger, sources, "main"), merger.repository.tree_of("main")
        for incoming in sources.incoming:
            result = fitter.apply(result, incoming, 1)
    drafts = [incoming.draft for incoming in sources.incoming]
    return Result(result, drafts, "\n".join(sources.notes))


def tree(folder, revision="HEAD"):
    return git(folder, "rev-parse", f"{revision}^{{tree}}")


def output(folder, *command):
    """Exact bytes. `diff` exits with 1 when it finds a difference."""
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def git_bytes(upstream, *args):
    return output(upstream.path, "git", *args)


def content(upstream, result, path):
    return git_bytes(upstream, "cat-file", "blob", f"{result.tree}:{path}")


def without_index(data):
    return b"".join(line for line in io.BytesIO(data) if not line.startswith(b"index "))


def trimmed(data):
    return b"".join(line.rstrip() + b"\n" for line in io.BytesIO(data))
