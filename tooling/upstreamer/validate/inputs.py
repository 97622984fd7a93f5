"""Which of the workspace's files that were touched during a run are its inputs.

A rank's Python says exactly what it opens. For a shell or compiled code there is only the kernel's
word, which is the same for the user's editor. In doubt a file is an input, so that evidence is
stale too often and never too seldom.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from upstreamer.harness.shared.reports import Access

EDITED = "edited"  # in place of the hash of a file that changed between its reading and hashing
# `status` and the other commands read these, perhaps while a validation runs.
_OUR_OWN = re.compile(
    r"patches/.*(\.patch|/series\.toml|/upstream\.toml|/description\.md|/evidence/.*)"
    r"|templates/.*\.(j2|css)|clusters\.toml|(.*/)?\.git(ignore|attributes)"
)


def of_run(
    given: Collection[tuple[str, str]],
    sides: Sequence[Mapping[str, Access]],
    *,
    is_command: bool,
) -> set[tuple[str, str]]:
    """Each input's path, with every hash that it had. Two hashes mean that it changed meanwhile.

    `given` are the hashes of the program's arguments, and of Python files as ranks ran them.
    """
    by_path: dict[str, list[Access]] = {}
    for side in sides:
        for path, access in side.items():
            by_path.setdefault(path, []).append(access)
    known = {path for path, _ in given}
    outputs = {path for path, accesses in by_path.items() if _is_output(path, accesses)}
    hashes = {(path, digest) for path, digest in given if path not in outputs}
    for path, accesses in by_path.items():
        is_read = path in known or _was_read_by_the_run(path, accesses, is_command)
        if is_read and path not in outputs:
            reads = [access for access in accesses if access.sha256 is not None]
            hashes.update((path, str(access.sha256)) for access in reads)
            if len(reads) > 1 and reads[0].modified:
                hashes.add((path, EDITED))
    return hashes


def were_written(side: Mapping[str, Access]) -> bool:
    """Whether the side may have left something in the workspace."""
    return any(
        access.opened_to_write
        or ((access.created or access.modified) and not path.startswith("patches/"))
        for path, access in side.items()
    )


def _is_output(path: str, accesses: Sequence[Access]) -> bool:
    """Whether the run itself wrote it. Someone's edit does not come in every side."""
    if any(access.created for access in accesses):
        return True
    if path.endswith(".py") and not all(access.opened_to_write for access in accesses):
        return False
    is_changed = any(access.modified for access in accesses)
    is_changed = is_changed or len({access.sha256 for access in accesses} - {None}) > 1
    if is_changed and any(access.opened_to_write for access in accesses):
        return True
    return len(accesses) > 1 and all(access.modified for access in accesses)


def _was_read_by_the_run(path: str, accesses: Sequence[Access], is_command: bool) -> bool:
    if any(access.by_python for access in accesses):
        return True
    if _OUR_OWN.fullmatch(path) or (path.endswith(".py") and not is_command):
        return False
    # One that was opened in a single side, and saved, was most likely in an editor.
    is_in_doubt = path.endswith(".py") or any(access.modified for access in accesses)
    return sum(access.sha256 is not None for access in accesses) >= (2 if is_in_doubt else 1)
