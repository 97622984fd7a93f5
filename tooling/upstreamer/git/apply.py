"""Makes new trees from old ones. Nothing here applies a hunk by fuzz."""

from collections.abc import Iterable, Mapping, Sequence

from upstreamer.base.errors import ConflictError
from upstreamer.git.repository import SUBMODULE, Entry, Repository, is_folder
from upstreamer.patches.diff import Diff, FileDiff
from upstreamer.patches.placement import Source, place


def apply_diff(repository: Repository, tree: str, diff: Diff) -> str:
    """The tree with a stored diff applied. Raises ConflictError, naming the file."""
    with repository.batch():
        placed = tuple(_placed(repository, tree, file) for file in diff.files)
    return apply_exact(repository, tree, Diff(placed))


def _placed(repository: Repository, tree: str, file: FileDiff) -> FileDiff:
    if file.creates:
        return file
    entry, old_blob = repository.entry(tree, file.old_path), file.old_blob
    if entry is None or is_folder(entry):
        raise ConflictError(f"{file.old_path} does not exist")
    if not file.hunks or entry.mode == SUBMODULE or (old_blob and entry.id.startswith(old_blob)):
        return file
    try:
        # A stored patch names no blob, and was made for this very file unless the pin was edited.
        target = Source(file.old_path, repository.content(entry))
        return place(file, target, trust_numbers=old_blob is None)
    except ValueError as error:
        raise ConflictError(f"{file.old_path}: {error}") from None


def apply_exact(repository: Repository, tree: str, diff: Diff) -> str:
    """The tree with a diff whose hunks are known to be at the right lines."""
    if not diff.files:
        return tree
    # `place` has decided whether a hunk belongs at a file's edge, so git need not.
    command = ("apply", "--cached", "--whitespace=nowarn", "--unidiff-zero")
    with repository.batch():
        # The index holds only these files, so the cost does not grow with the tree.
        before = _files_concerned(repository, tree, diff)
        with repository.index(before) as env:
            applied = repository.git(*command, stdin=diff.text(), env=env, check=False)
            if applied.code != 0:
                complaints = applied.complaint.replace("error: ", "").splitlines()
                raise ConflictError("; ".join(complaints))
            after = repository.in_index(env)
        if clash := _folders_of(after) & after.keys():  # which an old git does not always refuse
            raise ConflictError(f"{min(clash)} would be both a file and a folder")
        return repository.edited(tree, {**dict.fromkeys(before), **after})


def _files_concerned(repository: Repository, tree: str, diff: Diff) -> dict[str, Entry]:
    """The files at or below a diff's paths, and any that stands where it needs a folder."""
    folders = _folders_of(diff.paths)
    in_the_way = [path for path in folders if not is_folder(repository.entry(tree, path))]
    return repository.entries(tree, [*diff.paths, *in_the_way])


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {path[:at] for path in paths for at, sign in enumerate(path) if sign == "/"}


def is_applied(repository: Repository, tree: str, diff: Diff) -> bool:
    with repository.index(tree) as env:
        reverse = ("apply", "--cached", "--reverse", "--check")
        return repository.git(*reverse, stdin=diff.text(), env=env, check=False).code == 0


def take_paths(repository: Repository, tree: str, source: str, paths: Sequence[str]) -> str:
    """The tree with the files at or below `paths` as `source` has them."""
    with repository.batch():
        removed = dict.fromkeys(repository.entries(tree, paths))
        return repository.edited(tree, {**removed, **repository.entries(source, paths)})


def with_contents(repository: Repository, tree: str, contents: Mapping[str, bytes]) -> str:
    """The tree with other bytes in some of its files."""
    entries = repository.entries(tree, contents).items()
    changed = {
        path: Entry(old.mode, repository.write_blob(contents[path])) for path, old in entries
    }
    return repository.edited(tree, changed)
