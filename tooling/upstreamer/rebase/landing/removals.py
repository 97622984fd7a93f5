"""Whether upstream moved the lines that a change removes. To a merge, they look removed."""

from collections import Counter
from collections.abc import Iterator

from upstreamer.patches.file_kinds import affects_library
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.landing.lines import differences, has_word, is_distinctive
from upstreamer.rebase.landing.net_change import Lines, Names, NetChange


def moved_within_file(
    change: NetChange, earlier: tuple[str, Names], later: tuple[str, Names]
) -> bool:
    """Whether the later state has as many of each removed line as the earlier."""
    was, now = change.entries(*earlier), change.entries(*later)
    stays = []
    for path, (old, new) in change.lines.items():
        before, after = change.count(was[path]), change.count(now[path])
        stays += [after[line] >= before[line] > 0 for line in old - new]
    return bool(stays) and all(stays)


def moved_to_other_file(
    to: Destination, change: NetChange, earlier: str | None, later: str
) -> bool:
    """Whether other files gained at least half of the removed lines in one step.

    Code that moves is often indented anew and partly edited, so not every line has to match.
    Without an earlier state, the step starts at the pin.
    """
    repository = to.repository

    def compute() -> bool:
        own = [path for path in change.files if affects_library(path)]
        gone = (change.lines[path][0] - change.lines[path][1] for path in own or change.files)
        removed = {line.strip() for lines in gone for line in lines if has_word(line)}
        was, now = repository.tree_of(earlier) if earlier else change.old, repository.tree_of(later)
        old_names = {new: old for old, new in to.repository.renames(was, now).items()}
        gained: set[bytes] = set()
        for path, (_, entry) in repository.changes(was, now).items():
            if affects_library(path) or not own:
                before, after = (
                    Counter(map(bytes.strip, repository.content(version).split(b"\n")))
                    for version in (repository.entry(was, old_names.get(path, path)), entry)
                )
                gained.update(line for line in removed if after[line] > before[line])
        return bool(gained) and 2 * len(gained) >= len(removed)

    return to.memo.recall(
        ("moved-to-other-file", change.old, change.new, earlier, later), bool, compute
    )


def was_copied(to: Destination, change: NetChange, commit: str) -> bool:
    """Whether a removed passage is as frequent in the library as it was at the pin.

    Upstream may copy code in one commit, and remove the original in a later one.
    """
    repository = to.repository

    def compute() -> bool:
        passages = list(_removed_passages(to, change))
        gain: Lines = Counter()
        for path, versions in repository.changes(change.old, repository.tree_of(commit)).items():
            if passages and affects_library(path):
                before, after = (_text(_code(repository.content(entry))) for entry in versions)
                gain.update({text: after.count(text) - before.count(text) for text in passages})
        return any(gain[text] >= 0 for text in passages)

    return to.memo.recall(("copied", change.old, change.new, commit), bool, compute)


def _removed_passages(to: Destination, change: NetChange) -> Iterator[bytes]:
    """The lines that each edit removes, once with the line above and once with that below."""
    for path in filter(affects_library, change.files):
        old, new = (_code(to.repository.content(entry)) for entry in change.files[path])
        for edit in differences(old, new):
            start, stop = edit.old.start, edit.old.stop
            for passage in (old[max(start - 1, 0) : stop], old[start : stop + 1]):
                text = _text(passage)
                is_rarer = _text(new).count(text) < _text(old).count(text)
                if is_rarer and len(passage) > len(edit.old) > 0:
                    yield text


def _code(content: bytes) -> list[bytes]:
    """The lines that are particular to their place, without their indentation."""
    return [line.strip() for line in content.split(b"\n") if is_distinctive(line)]


def _text(lines: list[bytes]) -> bytes:
    """With a newline at both ends, so that a search matches only whole lines."""
    return b"\n".join([b"", *lines, b""])
