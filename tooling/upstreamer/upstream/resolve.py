"""From what a user calls an upstream state to an exact pin."""

import re
from fnmatch import fnmatchcase

from packaging.version import InvalidVersion, Version

from upstreamer.base.errors import InputError, UpstreamerError
from upstreamer.base.names import as_input_error, check_argument
from upstreamer.git import remote
from upstreamer.upstream import releases
from upstreamer.upstream.trees import open_clone
from upstreamer.workspace.context import Context
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Upstream

NIGHTLY = "nightly"
_STAGES = {"dev": 0, "a": 1, "alpha": 1, "b": 2, "beta": 2, "c": 3, "pre": 3, "preview": 3, "rc": 3}
_PRERELEASE = re.compile(rf"(?<=\d)[._-]?({'|'.join(_STAGES)})(?![a-z])", re.I)


def resolve(context: Context, name: str, upstream: Upstream, revision: str) -> Pin:
    """With both sources, `1.8.0` is a release and all else is git's. A prefix decides instead."""
    with as_input_error():
        check_argument(revision, "revision")
    if revision == NIGHTLY and upstream.nightly is not None:
        return nightly(context, name, upstream)
    url = context.workspace.git_url(upstream)
    source, bare = split_source(upstream, revision)
    with as_input_error():
        check_argument(bare, "revision")

    if source == "git" and url:
        if "*" in bare:
            return _newest_tag(context, name, upstream, bare)
        return Pin(commit=open_clone(context, name, upstream).resolve(url, bare))
    if source == "git" or not upstream.pypi:
        raise InputError(f"the upstream {name} has no {source} source", "Add one to upstream.toml.")
    if "*" in bare:
        return _newest_release(context, upstream.pypi, bare)
    if not _is_version(bare):
        hint = None if url else f"The upstream {name} has no git source for branches or commits."
        raise InputError(f"{bare!r} is not a version", hint)
    try:
        return releases.resolve(context.cache, upstream.pypi, str(Version(bare)))
    except UpstreamerError as error:
        if url and bare == revision:
            error.hint = f"{error.hint or ''} For a git tag of that name, write git:{bare}.".strip()
        raise


def split_source(upstream: Upstream, revision: str) -> tuple[str, str]:
    """The source that a revision belongs to, `git` or `pypi`, and the revision without a prefix."""
    source, colon, bare = revision.partition(":")
    if colon and source in ("git", "pypi"):
        return source, bare
    dotted = revision[0].isdigit() and "." in revision and _is_version(revision.removesuffix(".*"))
    return "pypi" if upstream.pypi and (dotted or not upstream.git) else "git", revision


def destination(context: Context, name: str, upstream: Upstream, revision: str) -> Pin:
    """As `resolve`, but `nightly` has its meaning also where `upstream.toml` gives no rule."""
    if revision == NIGHTLY:
        return nightly(context, name, upstream)
    return resolve(context, name, upstream, revision)


def nightly(context: Context, name: str, upstream: Upstream) -> Pin:
    rule = upstream.nightly_rule
    if rule.prerelease:
        newest = releases.versions(str(upstream.pypi))[-1]
        return releases.resolve(context.cache, str(upstream.pypi), str(newest))
    if rule.tags is not None:
        return _newest_tag(context, name, upstream, rule.tags)
    url, clone = str(context.workspace.git_url(upstream)), open_clone(context, name, upstream)
    refs = remote.list_refs(url)
    branch = f"refs/heads/{rule.branch}"
    commit = clone.resolve(url, branch if branch in refs else str(rule.branch), refs)
    if not rule.names_commit:
        return Pin(commit=commit)
    subject = clone.repository.subject(commit)
    if not (named := re.findall(r"\(([0-9a-f]{7,64})\)", subject)):
        raise InputError(
            f"the last commit on the branch {rule.branch} of {name} names no commit in "
            f"parentheses: {subject!r}",
            "Check nightly.names_commit in upstream.toml.",
        )
    return Pin(commit=clone.resolve(url, named[-1], refs))


def _newest_tag(context: Context, name: str, upstream: Upstream, pattern: str) -> Pin:
    url = str(context.workspace.git_url(upstream))
    refs = remote.list_refs(url)
    tags = [tag for tag in remote.tags(refs) if _matches(tag, pattern)]
    if not tags:
        raise InputError(f"no tag of {name} matches {pattern!r}")
    newest = f"refs/tags/{max(tags, key=_tag_order)}"
    return Pin(commit=open_clone(context, name, upstream).resolve(url, newest, refs))


def _newest_release(context: Context, project: str, pattern: str) -> Pin:
    versions = [
        version for version in releases.versions(project) if _matches(str(version), pattern)
    ]
    if not versions:
        raise InputError(f"no release of {project} matches {pattern!r}")
    final = [version for version in versions if not version.is_prerelease]
    return releases.resolve(context.cache, project, str((final or versions)[-1]))


def _matches(name: str, pattern: str) -> bool:
    """The line `1.2.*` begins with `1.2` itself."""
    return fnmatchcase(name, pattern) or f"{name}.*" == pattern


def _tag_order(tag: str) -> tuple[list[int], int, list[int]]:
    """By their numbers, so that v10 follows v9; and v1.0 follows v1.0b2 and then v1.0-rc1."""
    marker = _PRERELEASE.search(tag)
    release, rest = (tag[: marker.start()], tag[marker.end() :]) if marker else (tag, "")
    stage = _STAGES[marker[1].lower()] if marker else max(_STAGES.values()) + 1
    return _numbers(release), stage, _numbers(rest)


def _numbers(text: str) -> list[int]:
    """Without zeros at the end, since 2.0 and 2.0.0 are one version."""
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
