"""Which files of a tree a diff's paths mean, whatever prefixes its maker gave them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from upstreamer.base.names import leaves_tree
from upstreamer.git.repository import LINK
from upstreamer.patches.diff import GIT_START, FileDiff, quote_path

Modes = Mapping[str, str]  # of every file in the tree
_MOST_FOLDERS = 200  # walking a tree recurses once for each, in Python and in git
_BACKUP = re.compile(r".*(?:[._-](?:orig|old|bak)|~)")
# Names that Windows or macOS would open as .git, and that git therefore refuses.
_LIKE_GIT = re.compile(r"(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:[/\\:]|$)")


class AmbiguousPathError(ValueError):
    """A path could mean several files, so the user must choose."""


def choose_strip(
    files: Sequence[FileDiff], tree: Modes, matches: Callable[[FileDiff], bool]
) -> int:
    """How many leading folders are not the tree's. `matches` says if a file's hunks are there."""
    if (conventional := _conventional(files)) is not None:
        return conventional
    for file in files:
        _check(file.new_path.lstrip("/"), file.new_path)
    levels = range(min(max(name.count("/") + 1 for name in _names(file)) for file in files))
    existing = [file for file in files if not _may_create(file)]
    if not existing:
        return _strip_for_new_files(files, tree, levels)
    fitting = [at for at in levels if all(_in_tree(file, at, tree) for file in existing)]
    meanings = {str([_in_tree(file, at, tree) for file in existing]): at for at in fitting[::-1]}
    fitting = sorted(meanings.values())
    roots = max(map(_differing_root, files))
    if roots and roots in fitting:
        fitting = [at for at in fitting if at <= roots]
    if not fitting:
        # The level that finds the most gives the error that names the missing file.
        counts = [sum(bool(_in_tree(file, at, tree)) for file in existing) for at in levels]
        return max(levels, key=lambda at: (counts[at], at == roots))
    if len(fitting) > 1:
        # A deeper level never wins by content: the file that was meant may only have changed.
        matching = [at for at in fitting if all(map(matches, relocate(existing, at, tree)))]
        if matching != fitting[:1]:
            options = " or ".join(
                f"{_in_tree(existing[0], at, tree)[0]} (-p{at})" for at in fitting
            )
            written = existing[0].new_path
            raise AmbiguousPathError(f"the path {written} is ambiguous: it may mean {options}")
    return fitting[0]


def relocate(files: Sequence[FileDiff], strip: int, tree: Modes) -> list[FileDiff]:
    """The diffs as git would have written them in this tree. Refuses a path that leaves it."""
    moved = [_relocate(file, strip, tree) for file in files]
    gone = {file.old_path for file in moved if file.deletes or file.has_header(b"rename ")}
    links = {file.new_path for file in moved if _makes_link(file, tree)}
    for path in dict.fromkeys(path for file in moved for path in (file.old_path, file.new_path)):
        for folder in map(str, PurePosixPath(path).parents):
            is_link = folder in links or (tree.get(folder) == LINK and folder not in gone)
            # A folder's files may make way for a link of its name.
            if is_link and not (path in gone and path in tree):
                raise ValueError(
                    f"the path {path} goes through the symbolic link {folder}, which may lead "
                    "outside the tree or inside .git"
                )
    return moved


def _conventional(files: Sequence[FileDiff]) -> int | None:
    """The -p level that the paths show by themselves, as a/ and b/ do."""
    levels = set()
    for file in files:
        old, new = file.old_path.split("/"), file.new_path.split("/")
        if file.has_header(GIT_START) and file.moves:
            source = next(line for line in file.header if line.startswith((b"rename", b"copy")))
            levels.add(len(old) - source.count(b"/") - 1)
        elif file.has_header(GIT_START) and old == new and old[0]:
            levels.add(0)
        elif old[1:] and old[1:] == new[1:] and (file.has_header(GIT_START) or _has_letters(file)):
            levels.add(1)
        else:
            return None
    return levels.pop() if len(levels) == 1 else None


def _has_letters(file: FileDiff) -> bool:
    """Whether the paths start with a/ and b/. One path stands for both beside /dev/null."""
    roots = (file.old_path[:2], file.new_path[:2])
    if roots == ("b/", "b/"):
        return file.creates
    return roots == ("a/", "b/") or (roots == ("a/", "a/") and file.deletes)


def _strip_for_new_files(files: Sequence[FileDiff], tree: Modes, levels: range) -> int:
    folders = {str(folder) for path in tree for folder in PurePosixPath(path).parents} - {"."}
    paths = [file.new_path.split("/") for file in files]
    fitting = {at for at in levels if any(path[at] in folders for path in paths if path[at + 1 :])}
    if roots := max(map(_differing_root, files)):
        fitting = {at for at in fitting if at < roots} | {roots}
    if len(levels) == 1:
        return 0
    if len(fitting) == 1:
        return fitting.pop()
    _check(files[0].new_path, files[0].new_path)
    raise AmbiguousPathError(
        f"the path {files[0].new_path} of a new file is ambiguous: say how many leading folders to "
        "strip with -p"
    )


def _differing_root(file: FileDiff) -> int:
    """How deep two copies of a tree lie, as in old/src/x.py and new/src/x.py; else 0."""
    old, new = file.old_path.split("/"), file.new_path.split("/")
    if len(old) != len(new) or old[-1] != new[-1] or file.moves:
        return 0
    return max((at + 1 for at in range(len(old)) if old[at] != new[at]), default=0)


def with_paths(file: FileDiff, old: str, new: str) -> FileDiff:
    """The diff with the header that git would write for these paths."""
    minus, plus = quote_path(f"a/{old}"), quote_path(f"b/{new}")
    header = [b"diff --git %s %s\n" % (minus, plus)]
    for line in file.header:
        if moved := re.match(rb"(?:rename|copy) (from|to) ", line):
            header.append(moved[0] + quote_path(old if moved[1] == b"from" else new) + b"\n")
        elif not line.startswith((b"diff ", b"--- ", b"+++ ")):
            header.append(line)
    if file.hunks:
        header.append(b"--- %s\n" % (b"/dev/null" if file.creates else minus))
        header.append(b"+++ %s\n" % (b"/dev/null" if file.deletes else plus))
    return replace(file, old_path=old, new_path=new, header=tuple(header))


def _relocate(file: FileDiff, strip: int, tree: Modes) -> FileDiff:
    old, new = (_stripped(name, strip) for name in (file.old_path, file.new_path))
    if not file.moves:
        there = [] if file.creates else _in_tree(file, strip, tree)
        if len(there) > 1:
            raise AmbiguousPathError(
                f"the diff is ambiguous: the tree has both {' and '.join(there)}"
            )
        old = new = there[0] if there else new or old
        if not there and _may_create(file) and not file.creates:
            file = replace(file, header=(b"new file mode 100644\n",))
    if not old or not new:
        raise ValueError(f"the path {file.new_path} has fewer than {strip} folders to strip")
    for path in (old, new):
        _check(path, path)
    return with_paths(file, old, new)


def _in_tree(file: FileDiff, strip: int, tree: Modes) -> list[str]:
    """The tree's files that the diff may mean at this level. A backup counts only by itself."""
    names = dict.fromkeys(_stripped(name, strip) for name in _names(file))
    there = [name for name in names if name in tree]
    return [name for name in there if not _BACKUP.fullmatch(name)] or there


def _names(file: FileDiff) -> tuple[str, ...]:
    """What may name the patched file: `diff -u x.orig x` and `diff -u x x.new` both mean x."""
    return (file.old_path,) if file.moves else (file.new_path, file.old_path)


def _may_create(file: FileDiff) -> bool:
    from_nothing = len(file.hunks) == 1 and file.hunks[0].header.startswith(b"@@ -0,0 ")
    return file.creates or (from_nothing and not file.has_header(GIT_START))


def _makes_link(file: FileDiff, tree: Modes) -> bool:
    if file.moves:
        return tree.get(file.old_path) == LINK
    return f"new file mode {LINK}\n".encode() in file.header


def _stripped(path: str, strip: int) -> str:
    kept = "/".join(path.split("/")[strip:])
    return kept and str(PurePosixPath(kept))


def _check(path: str, written: str) -> None:
    if leaves_tree(path) or _LIKE_GIT.search(path):
        raise ValueError(f"the path {written} is outside the tree or inside .git")
    if path.count("/") > _MOST_FOLDERS:
        raise ValueError(
            f"the path {written[:60]}... is nested too deeply: the limit is {_MOST_FOLDERS} folders"
        )
    if "\0" in path:
        raise ValueError(f"the path {written!r} holds a NUL character")
