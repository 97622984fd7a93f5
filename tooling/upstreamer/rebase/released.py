"""Find the first release that holds a change which has landed.

Releases are cut from branches, or are wheels with no history, so the commit that took the change
says nothing. Each release's own files are read, newest first, back to one that lacks the change.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, cast

from packaging.version import Version

from upstreamer.base.names import COMMIT_ID
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.git import archives, remote
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import releases
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin

_RELEASE_TAG = re.compile(r"(?!.*(?:nightly|snapshot|dev))(\D*?)v?(\d+(?:\.\d+)+(?:\.post\d+)?)")
_DATE = re.compile(r"\d{4}\.\d\d\.\d\d")
_LINE = re.compile(r"\d+\.\d+|\d+(?=\.\*)")
_FIRST_REAL_DATE = 1_609_459_200  # 2021; reproducible builds give their files an earlier, fixed one
_MOST_UNCLEAR = 12
_DAY = 86_400  # an archive's dates have no time zone
# "unclear" where the patched code is rewritten, gone or not shipped.
_Has = Literal["whole", "edited", "unclear", "nothing"]


@dataclass(frozen=True)
class _Release:
    name: str  # a version, or a tag
    planner: Planner
    has: _Has


def first_release(
    to: Destination,
    series: StoredSeries,
    report: RebaseReport,
    is_fixed: Callable[[Planner], bool],
) -> str | None:
    """`report` says what `to` has of the series.

    Upstream may edit a change before any release has it. Text cannot say whether that version
    still fixes the bug, so such a release is named only if `is_fixed` finds so by the proofs.
    """
    for oldest_first in _release_lists(to, series, report):
        if whole := [release for release in oldest_first if release.has == "whole"]:
            return whole[0].name
        for release in oldest_first:
            if release.has == "edited" and is_fixed(release.planner):
                return release.name
    return None


def _release_lists(
    to: Destination, series: StoredSeries, report: RebaseReport
) -> Iterator[list[_Release]]:
    """The index's releases, if they ship the patched files; or else the tags, by their prefix."""
    if to.upstream.pypi:
        versions = [version for version in reversed(to.versions) if _counts(version, report.tracks)]
        read = _read_back(_on_index(to, series, report, version) for version in versions)
        if not read or any(release.planner.sees_all_source for release in read):
            yield read
            return
    if to.upstream.git is None:
        return
    by_prefix: defaultdict[str, dict[Version, str]] = defaultdict(dict)
    matches = list(filter(None, map(_RELEASE_TAG.fullmatch, remote.tags(to.refs))))
    # Beside numbered releases, a tag that is a date marks only a weekly snapshot.
    matches = [match for match in matches if not _DATE.match(match[2])] or matches
    for match in [match for match in matches if _is_for(series, match[1])] or _if_alone(matches):
        if _counts(version := Version(match[2]), report.tracks):
            by_prefix[match[1]][version] = match[0]
    for _, tags in sorted(by_prefix.items()):
        newest_first = [tags[version] for version in sorted(tags, reverse=True)]
        yield _read_back(_in_git(to, series, tag, to.tagged(tag)) for tag in newest_first)


def _is_for(series: StoredSeries, prefix: str) -> bool:
    """A repository may release other things too. Such a tag's prefix names none of our folders."""
    ours = " ".join([series.upstream_name, series.upstream.pypi or "", *series.changed_paths])
    words = set(re.findall(r"[a-z]{2,}", prefix.lower())) - {"release", "rel", "version"}
    return words <= set(re.findall(r"[a-z]+", ours.lower()))


def _if_alone(tags: list[re.Match[str]]) -> list[re.Match[str]]:
    """Where all tags have one prefix, that is the library's, whatever it says."""
    return tags if len({tag[1] for tag in tags}) == 1 else []


def _read_back(newest_first: Iterable[_Release]) -> list[_Release]:
    """Back to one that lacks the change, or may lack it and comes before one that has it."""
    read: list[_Release] = []
    for release in newest_first:
        read.insert(0, release)
        seen = [other.has for other in read]
        has_gap = release.has == "unclear" and "whole" in seen
        if release.has == "nothing" or has_gap or seen.count("unclear") == _MOST_UNCLEAR:
            break
    return read


def _counts(version: Version, tracks: str | None) -> bool:
    """A series that tracks `release/1.2` or `1.2.*` waits for a final release of that line."""
    line = _LINE.search(tracks) if tracks and not COMMIT_ID.fullmatch(tracks) else None
    numbers = Version(line[0]).release if line else ()
    return not version.is_prerelease and (*version.release, 0)[: len(numbers)] == numbers


def _in_git(to: Destination, series: StoredSeries, name: str, commit: str) -> _Release:
    planner = Planner(to.at(Pin(commit=commit)), series)

    def read() -> _Has:
        if taken := planner.taken():
            return "edited" if taken.edited_in else "whole"
        is_older = to.repository.is_ancestor(commit, planner.built.pin)
        return "nothing" if is_older or planner.applies else "unclear"

    # A shallow clone may gain history, and upstream may yet tag a pinned release.
    if to.repository.is_shallow or series.settings.pin.file:
        return _Release(name, planner, read())
    key = ("in-release", planner.built.pin, planner.built.base, planner.built.tip, commit)
    return _Release(name, planner, cast(_Has, to.memo.recall(key, str, read)))


def _on_index(
    to: Destination, series: StoredSeries, report: RebaseReport, version: Version
) -> _Release:
    """A release from before the bug can look fixed too, so it must also be newer than the pin."""
    name, pin = str(version), to.release_pin(version)
    planner = Planner(to.at(pin), series)
    if _is_older(planner):
        return _Release(name, planner, "nothing")
    if taken := planner.taken():
        return _Release(name, planner, "edited" if taken.edited_in else "whole")
    if not planner.sees_all_source:
        return _Release(name, planner, "unclear")
    if planner.applies:
        return _Release(name, planner, "nothing")
    # Among releases alone, a change that restores older code cannot be seen to land.
    if planner.has_the_change:
        origin = to.origin_of(pin) if to.upstream.git else None
        has_landed = origin and _in_git(to, series, name, origin).has == "whole"
        return _Release(name, planner, "whole" if has_landed else "nothing")
    has_what_is_left = report.lines_left and planner.lines_left >= report.lines_left
    return _Release(name, planner, "edited" if has_what_is_left else "unclear")


def _is_older(planner: Planner) -> bool:
    to, pin = planner.to, planner.series.settings.pin
    if pin.file:
        return Version(str(to.pin.version)) <= Version(str(pin.version))
    packed = archives.packed_at(releases.fetch(to.context.cache, to.pin))
    pinned = int(to.repository.git("log", "-1", "--format=%ct", planner.built.pin).text)
    return _FIRST_REAL_DATE < packed < pinned - _DAY
