"""Which branch or release line a series follows: the key `tracks` of series.toml.

A series that was put on another branch must stay there. On the nightly, it would be retired as soon
as that has the fix, though its own branch still lacks it.
"""

import re
from contextlib import suppress

from packaging.version import Version

from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.base.names import COMMIT_ID
from upstreamer.git import remote
from upstreamer.upstream import resolve
from upstreamer.upstream.trees import open_clone
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_settings
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Upstream

_RELEASE_WORDS = r"(?:(?:releases?|rel|stable|maint)[/_-])?[vVr]?"
_RELEASE_TAG = re.compile(r"(.*?\d+\.\d+)(\.\d.*)?")


def followed_by(context: Context, series: StoredSeries) -> str | None:
    """Its own `tracks`, or else that of the nearest series below it. None means the nightly."""
    settings = series.settings
    while settings.tracks is None and (parent := settings.parent(series.upstream_name)):
        settings = load_settings(context.workspace, parent)
    return settings.tracks


def line_of(context: Context, series: StoredSeries, revision: str, pin: Pin) -> str | None:
    """What a series tracks once it is on `revision`, which is `pin`. None means the nightly."""
    current = followed_by(context, series)
    if revision == resolve.NIGHTLY:
        return None
    if "*" in revision:
        return revision
    if pin.identity == series.settings.pin.identity and (pin.file or pin.commit == revision):
        return current
    if pin.file:
        return _release_line(pin)
    try:
        return _git_line(context, series.upstream_name, series.upstream, revision, pin, current)
    except UnavailableError:  # a commit that is in the cache can be used offline
        return current


def line_of_copy(context: Context, original: StoredSeries, revision: str, pin: Pin) -> str | None:
    """What a backport tracks. Only one that is sent to the nightly or its branch follows that."""
    upstream = original.upstream
    if revision == resolve.NIGHTLY or "*" in revision:
        return None if revision == resolve.NIGHTLY else revision
    if pin.file:
        return _release_line(pin)
    refs = remote.list_refs(str(context.workspace.git_url(upstream)))
    _, bare = resolve.split_source(upstream, revision)
    if not _branch_named(bare, refs) and (line := _tag_line(upstream, bare, refs)):
        return line
    line = _git_line(context, original.upstream_name, upstream, revision, pin, None)
    return line if line or bare == "HEAD" or _branch_named(bare, refs) else pin.identity


def branches_of(context: Context, upstream: Upstream, tracks: str) -> list[str]:
    """The branch that is tracked, or those named for the release line, such as `release/1.2`."""
    if (url := context.workspace.git_url(upstream)) is None:
        return []
    refs = remote.list_refs(url)
    if branch := _branch_named(resolve.split_source(upstream, tracks)[1], refs):
        return [branch]
    if not (line := re.search(r"\d+\.\d+(?=\.\*)", tracks)):
        return []
    form = re.compile(rf"refs/heads/({_RELEASE_WORDS}{re.escape(line[0])}(\.\d+|\.x)?(-stable)?)")
    return sorted(match[1] for match in map(form.fullmatch, refs) if match)


def first_line(context: Context, upstream: Upstream, revision: str) -> str | None:
    """What a new series tracks. One that starts on a release, tag or commit goes to the nightly."""
    if "*" in revision:
        return revision
    source, bare = resolve.split_source(upstream, revision)
    if source != "git" or revision == resolve.NIGHTLY or COMMIT_ID.fullmatch(bare):
        return None
    url = str(context.workspace.git_url(upstream))
    branch = _branch_named(bare, remote.list_refs(url))
    return branch and _branch_line(upstream, branch, _main_branch(upstream, url))


def _git_line(
    context: Context, name: str, upstream: Upstream, revision: str, pin: Pin, current: str | None
) -> str | None:
    url, clone = str(context.workspace.git_url(upstream)), open_clone(context, name, upstream)
    refs, (_, bare) = remote.list_refs(url), resolve.split_source(upstream, revision)
    main = _main_branch(upstream, url)

    def contains_pin(line: str) -> bool:
        with suppress(InputError):  # the branch is gone
            tip = resolve.resolve(context, name, upstream, line)
            return clone.repository.is_ancestor(pin.identity, tip.identity)
        return False

    if branch := _branch_named(bare, refs):
        return _branch_line(upstream, branch, main)
    if current and resolve.split_source(upstream, current)[0] == "git" and contains_pin(current):
        return current
    if contains_pin(f"git:{main or 'HEAD'}"):
        return None
    if line := _tag_line(upstream, bare, refs):
        return line
    tips = [ref for ref in refs if ref.startswith("refs/heads/") and refs[ref] == pin.identity]
    if len(tips) == 1:
        return _branch_line(upstream, tips[0].removeprefix("refs/heads/"), main)
    return pin.identity  # nothing says what comes after this commit, so the series stays on it


def _release_line(pin: Pin) -> str | None:
    version = Version(str(pin.version))
    return None if version.is_devrelease else f"{version.major}.{version.minor}.*"


def _tag_line(upstream: Upstream, revision: str, refs: remote.Refs) -> str | None:
    tag = revision.removeprefix("refs/").removeprefix("tags/")
    release = _RELEASE_TAG.fullmatch(tag) if f"refs/tags/{tag}" in refs else None
    return _spelled(upstream, f"{release[1]}.*") if release else None


def _branch_named(revision: str, refs: remote.Refs) -> str | None:
    """Also for `BRANCH~2`. As in git, a tag wins over a branch of the same name."""
    name = re.split(r"[~^]", revision)[0]
    branch = name.removeprefix("refs/").removeprefix("heads/")
    return branch if f"refs/heads/{branch}" in refs and f"refs/tags/{name}" not in refs else None


def _branch_line(upstream: Upstream, branch: str, main: str | None) -> str | None:
    return None if branch in (main, upstream.nightly_rule.branch) else _spelled(upstream, branch)


def _spelled(upstream: Upstream, name: str) -> str:
    """A branch or a pattern of tags, with a prefix only where it could be taken for a release."""
    is_plain = resolve.split_source(upstream, name)[0] == "git" and name != resolve.NIGHTLY
    return name if is_plain else f"git:{name}"


def _main_branch(upstream: Upstream, url: str) -> str | None:
    """The branch that the nightly is, or is made from."""
    rule = upstream.nightly_rule
    if rule.branch in (None, "HEAD") or rule.names_commit:
        return remote.default_branch(url)
    return rule.branch
