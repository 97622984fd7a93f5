"""Several series of one upstream, for the tests of `combine`."""

from pathlib import Path

import tomlkit

from support import git, write


def add_series(workspace, name, *changes, start=("--pin", "main")):
    """The series toy/NAME, with one commit for each dictionary of files."""
    workspace.ok("new", f"toy/{name}", *start)
    workspace.ok("apply", f"toy/{name}")
    for number, files in enumerate(changes, 1):
        workspace.commit(files, f"Change {number} of {name}", f"toy/{name}")
    workspace.ok("export", f"toy/{name}")


def add_check(workspace, name, body, **keys):
    """A validation of toy/NAME on one rank."""
    write(workspace.root, {f"validation/toy/{name}.py": f"import toy\n{body}\n"})
    table = {"name": "cpu", "script": f"validation/toy/{name}.py", "ranks": 1, **keys}
    with Path(workspace.root, "patches/toy", name, "series.toml").open("a") as file:
        file.write("\n" + tomlkit.dumps({"validation": [table]}))


def outcomes(outcome):
    return {name.removeprefix("toy/"): row["outcome"] for name, row in outcome.rows.items()}


def combined(workspace, repository, *args):
    """The outcomes, and the text of toy/lib.py on the branch that the command makes."""
    outcome = workspace.ok("combine", *args, "--branch", "team", "--into", repository)
    return outcomes(outcome), git(repository, "show", "team:toy/lib.py") + "\n"
