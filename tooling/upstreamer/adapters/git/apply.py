"""Making new trees from old ones. Nothing here applies a hunk by fuzz."""

import os
from collections.abc import Mapping, Sequence

from upstreamer.adapters.git.repository import Repository
from upstreamer.model.diff import Diff
from upstreamer.model.errors import ConflictError
from upstreamer.model.placement import place

# `place` decides whether a hunk belongs at a file's edge, so git need not.
_APPLY = ("apply", "--cached", "--whitespace=nowarn", "--unidiff-zero")


def apply_diff(repository: Repository, tree: str, diff: Diff) -> str:
    """The tree with the diff applied. Raises ConflictError, naming the file."""
    if not diff.files:
        return tree
    entries = repository.entries(tree, diff.paths)
    placed = []
    for file in diff.files:
        if not file.creates:
            if file.old_path not in entries:
                raise ConflictError(f"{file.old_path} does not exist")
            mode, blob = entries[file.old_path]
            if file.hunks and mode != "160000":
                try:
                    file = place(file, repository.blob(blob), blob)
                except ValueError as error:
                    raise ConflictError(f"{file.old_path}: {error}") from None
        placed.append(file)
    return apply_exact(repository, tree, Diff(tuple(placed)))


def apply_exact(repository: Repository, tree: str, diff: Diff) -> str:
    """The same for a diff whose hunks are known to be at the right lines."""
    return _apply(repository, tree, diff.text(), *_APPLY)


def find_blob(repository: Repository, start_of_id: str) -> bytes | None:
    found = repository.git("cat-file", "blob", start_of_id, check=False)
    return found.stdout if found.code == 0 else None


def is_applied(repository: Repository, tree: str, diff: Diff) -> bool:
    with repository.index(tree) as env:
        reverse = ("apply", "--cached", "--reverse", "--check")
        return repository.git(*reverse, stdin=diff.text(), env=env, check=False).code == 0


def carry_change(repository: Repository, old: str, new: str, onto: str) -> str:
    """Merge the change from `old` to `new` into `onto`, three ways. Raises ConflictError."""
    if old == new:
        return onto
    change = repository.raw_diff(old, new)
    return _apply(repository, onto, change, "apply", "--cached", "--whitespace=nowarn", "--3way")


def take_paths(repository: Repository, tree: str, source: str, paths: Sequence[str]) -> str:
    """The tree with the files at or below `paths` as `source` has them."""
    nothing = ("0", "0" * len(tree))
    entries = dict.fromkeys(repository.entries(tree, paths), nothing)
    entries.update(repository.entries(source, paths))
    return _with_entries(repository, tree, entries)


def with_contents(repository: Repository, tree: str, contents: Mapping[str, bytes]) -> str:
    """The tree with other bytes in some of its files."""
    entries = repository.entries(tree, list(contents)) if contents else {}
    write = ("hash-object", "-w", "--stdin", "--no-filters")
    changed = {
        path: (entries[path][0], repository.git(*write, stdin=data).text)
        for path, data in contents.items()
    }
    return _with_entries(repository, tree, changed)


def _with_entries(repository: Repository, tree: str, entries: Mapping[str, tuple[str, str]]) -> str:
    rows = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in entries.items())
    with repository.index(tree) as env:
        repository.git("update-index", "-z", "--index-info", stdin=os.fsencode(rows), env=env)
        return repository.git("write-tree", env=env).text


def _apply(repository: Repository, tree: str, text: bytes, *command: str) -> str:
    with repository.index(tree) as env:
        applied = repository.git(*command, stdin=text, env=env, check=False)
        if applied.code != 0:
            raise ConflictError("; ".join(applied.complaint.replace("error: ", "").splitlines()))
        return repository.git("write-tree", env=env).text
