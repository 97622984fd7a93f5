"""Which files of a tree a diff's paths mean."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from upstreamer.model.diff import FileDiff, quote_path
from upstreamer.model.foreign.diffs import made_by_git
from upstreamer.model.names import leaves_tree

Modes = Mapping[str, str]  # of every file in the tree
_LINK = "120000"
_BACKUP = re.compile(r".*(?:[._-](?:orig|old|bak)|~)")
# Names that Windows or macOS would open as .git, and that git therefore refuses.
_LIKE_GIT = re.compile(r"(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:[/\\:]|$)")
_SETTLE = "say how many leading folders to strip with -p"


def choose_strip(
    files: Sequence[FileDiff], tree: Modes, matches: Callable[[FileDiff], bool]
) -> int:
    """How many leading folders are not the tree's. `matches` says if a file's hunks are there."""
    if (conventional := _conventional(files)) is not None:
        return conventional
    for file in files:
        _check(file.new_path.lstrip("/"), file.new_path)
    levels = range(min(max(len(_parts(each)) for each in _names(file)) for file in files))
    existing = [file for file in files if not _may_create(file)]
    if not existing:
        return _strip_for_new_files(files, tree, levels)
    fitting = [at for at in levels if all(_found(file, at, tree) for file in existing)]
    meanings = {str([_found(file, at, tree) for file in existing]): at for at in fitting[::-1]}
    fitting = sorted(meanings.values())
    roots = max(map(_differing_root, files))
    if roots and roots in fitting:
        fitting = [at for at in fitting if at <= roots]
    if not fitting:
        # The level that finds the most gives the error that names the missing file.
        counts = [sum(bool(_found(file, at, tree)) for file in existing) for at in levels]
        return max(levels, key=lambda at: (counts[at], at == roots))
    if len(fitting) > 1:
        # A deeper level never wins by content: the file that was meant may only have changed.
        matching = [at for at in fitting if all(map(matches, relocate(existing, at, tree)))]
        if matching != fitting[:1]:
            options = " or ".join(f"{_found(existing[0], at, tree)[0]} (-p{at})" for at in fitting)
            raise ValueError(f"the path {existing[0].new_path} is ambiguous: it may mean {options}")
    return fitting[0]


def relocate(files: Sequence[FileDiff], strip: int, tree: Modes) -> list[FileDiff]:
    """The diffs as git would have written them in this tree. Refuses a path that leaves it."""
    moved = [_relocate(file, strip, tree) for file in files]
    gone = {file.old_path for file in moved if file.deletes or _renames(file)}
    made = {file.new_path for file in moved if _makes_link(file, tree)}
    for path in (path for file in moved for path in (file.old_path, file.new_path)):
        for folder in map(str, PurePosixPath(path).parents):
            is_link = folder in made or (tree.get(folder) == _LINK and folder not in gone)
            # A folder's files may make way for a link of its name.
            if is_link and not (path in gone and path in tree):
                raise ValueError(
                    f"the path {path} goes through the symbolic link {folder}, which may lead "
                    "outside the tree or inside .git"
                )
    return moved


def _conventional(files: Sequence[FileDiff]) -> int | None:
    """The level that the paths show by themselves, as a/ and b/ do."""
    levels = set()
    for file in files:
        old, new = _parts(file.old_path), _parts(file.new_path)
        if made_by_git(file) and file.moves:
            source = next(line for line in file.header if line.startswith((b"rename", b"copy")))
            levels.add(len(old) - source.count(b"/") - 1)
        elif made_by_git(file) and old == new and old[0]:
            levels.add(0)
        elif old[1:] and old[1:] == new[1:] and (made_by_git(file) or _has_letters(file)):
            levels.add(1)
        else:
            return None
    return levels.pop() if len(levels) == 1 else None


def _has_letters(file: FileDiff) -> bool:
    roots = file.old_path[:2] + file.new_path[:2]
    return roots in ("a/b/", "b/b/" * file.creates, "a/a/" * file.deletes)


def _strip_for_new_files(files: Sequence[FileDiff], tree: Modes, levels: range) -> int:
    folders = {str(folder) for path in tree for folder in PurePosixPath(path).parents} - {"."}
    paths = [_parts(file.new_path) for file in files]
    fitting = {at for at in levels if any(path[at] in folders for path in paths if path[at + 1 :])}
    if roots := max(map(_differing_root, files)):
        fitting = {at for at in fitting if at < roots} | {roots}
    if len(levels) == 1:
        return 0
    if len(fitting) == 1:
        return fitting.pop()
    _check(files[0].new_path, files[0].new_path)
    raise ValueError(f"the path {files[0].new_path} of a new file is ambiguous: {_SETTLE}")


def _differing_root(file: FileDiff) -> int:
    """How deep two copies of a tree lie, as in old/src/x.py and new/src/x.py; else 0."""
    old, new = _parts(file.old_path), _parts(file.new_path)
    if len(old) != len(new) or old[-1] != new[-1] or file.moves:
        return 0
    return max((at + 1 for at in range(len(old)) if old[at] != new[at]), default=0)


def _relocate(file: FileDiff, strip: int, tree: Modes) -> FileDiff:
    old, new = (_stripped(name, strip) for name in (file.old_path, file.new_path))
    header = [line for line in file.header if not re.match(rb"diff |--- |\+\+\+ ", line)]
    if not file.moves:
        found = [] if file.creates else _found(file, strip, tree)
        if len(found) > 1:
            raise ValueError(f"the diff is ambiguous: the tree has both {' and '.join(found)}")
        old = new = found[0] if found else new or old
        if not found and _may_create(file) and not file.creates:
            header.insert(0, b"new file mode 100644\n")
    if not old or not new:
        raise ValueError(f"the path {file.new_path} has fewer than {strip} folders to strip")
    for path in (old, new):
        _check(path, path)
    for at, line in enumerate(header):
        if moved := re.match(rb"(?:rename|copy) (from|to) ", line):
            header[at] = moved[0] + quote_path(old if moved[1] == b"from" else new) + b"\n"
    file = replace(file, old_path=old, new_path=new, header=tuple(header))
    minus, plus = quote_path(f"a/{old}"), quote_path(f"b/{new}")
    header.insert(0, b"diff --git %s %s\n" % (minus, plus))
    if file.hunks:
        header.append(b"--- %s\n" % (b"/dev/null" if file.creates else minus))
        header.append(b"+++ %s\n" % (b"/dev/null" if file.deletes else plus))
    return replace(file, header=tuple(header))


def _found(file: FileDiff, strip: int, tree: Modes) -> list[str]:
    names = dict.fromkeys(_stripped(name, strip) for name in _names(file))
    found = [name for name in names if name in tree]
    return [name for name in found if not _BACKUP.fullmatch(name)] or found


def _names(file: FileDiff) -> tuple[str, ...]:
    """What may name the patched file: `diff -u x.orig x` and `diff -u x x.new` both mean x."""
    return (file.old_path,) if file.moves else (file.new_path, file.old_path)


def _may_create(file: FileDiff) -> bool:
    from_nothing = len(file.hunks) == 1 and file.hunks[0].header.startswith(b"@@ -0,0 ")
    return file.creates or (from_nothing and not made_by_git(file))


def _renames(file: FileDiff) -> bool:
    return any(line.startswith(b"rename ") for line in file.header)


def _makes_link(file: FileDiff, tree: Modes) -> bool:
    if file.moves:
        return tree.get(file.old_path) == _LINK
    return f"new file mode {_LINK}\n".encode() in file.header


def _parts(path: str) -> list[str]:
    return path.split("/")


def _stripped(path: str, strip: int) -> str:
    kept = "/".join(_parts(path)[strip:])
    return kept and str(PurePosixPath(kept))


def _check(path: str, written: str) -> None:
    if leaves_tree(path) or _LIKE_GIT.search(path):
        raise ValueError(f"the path {written} is outside the tree or inside .git")
    if "\0" in path:
        raise ValueError(f"the path {written!r} holds a NUL character")
