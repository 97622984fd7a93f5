"""A quilt `series` file."""

import re

from upstreamer.model.names import check_relative


def read_series(text: str) -> list[tuple[str, int | None]]:
    """Each patch's path, with the number of leading folders to strip where its line says."""
    entries = []
    for number, line in enumerate(text.splitlines(), 1):
        words = re.sub(r"(?:^|\s)#.*", "", line).split()
        if not words:
            continue
        name, options = words[0], " ".join(words[1:])
        strip = re.fullmatch(r"-p ?(\d{1,3})", options)
        if "-R" in words:
            raise ValueError(f"line {number}: -R is not supported: reverse {name} itself")
        if options and not strip:
            raise ValueError(f"line {number}: expected at most -pN after {name}, not {options!r}")
        check_relative(name)
        entries.append((name, int(strip[1]) if strip else None))
    if not entries:
        raise ValueError("the series file is empty: it lists no patch")
    return entries
