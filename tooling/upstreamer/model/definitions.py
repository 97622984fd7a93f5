"""The functions and classes of a source file, as far as its indentation shows them."""

import re
from collections.abc import Sequence

_PYTHON = re.compile(rb"([ \t]*)(?:async\s+)?(?:def|class)\s+(\w+)")
_C_LIKE = re.compile(rb"()(?=[A-Za-z_])[^(=;]*?(\w+)\s*\([^;]*$")


def enclosing(path: str, lines: Sequence[bytes], at: int) -> str | None:
    """The dotted name of the innermost definition that holds the line with this index."""
    pattern = _pattern(path)
    names: list[str] = []
    depth = 1 << 30
    for line in reversed(lines[: at + 1]):
        text = line.lstrip()
        indent = len(line) - len(text)
        # A closing bracket or an opening brace may be the end of a signature.
        if not text or text[:1] in b"#){" or indent >= depth:
            continue
        depth = indent
        if match := pattern.match(line):
            names.insert(0, match[2].decode())
        if depth == 0:
            break
    return ".".join(names) or None


def find(path: str, lines: Sequence[bytes], name: str) -> dict[str, int]:
    """The line number of each definition whose name ends like `name`, by its dotted name."""
    pattern = _pattern(path)
    last = name.rpartition(".")[2].encode()
    matches = ((at, pattern.match(line)) for at, line in enumerate(lines) if last in line)
    found = (at for at, match in matches if match and match[2] == last)
    return {enclosing(path, lines, at) or name: at + 1 for at in found}


def changed_places(path: str, old: Sequence[bytes], new: Sequence[bytes], name: str) -> bool:
    """Whether a definition has passed another one between two versions of a file."""

    def sides(lines: Sequence[bytes]) -> tuple[set[str | None], set[str | None]]:
        starts = (at for at, line in enumerate(lines) if _pattern(path).match(line))
        names = [enclosing(path, lines, at) for at in starts]
        middle = names.index(name) if name in names else 0
        return set(names[:middle]), set(names[middle:]) - set(names[:middle])

    (above, below), (above_now, below_now) = sides(old), sides(new)
    return bool(above & below_now or below & above_now)


def _pattern(path: str) -> re.Pattern[bytes]:
    return _PYTHON if path.endswith((".py", ".pyi")) else _C_LIKE
