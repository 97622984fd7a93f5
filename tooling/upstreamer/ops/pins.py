"""From what a user calls an upstream state to an exact pin."""

import re
from fnmatch import fnmatchcase

from packaging.version import InvalidVersion, Version

from upstreamer.adapters import releases
from upstreamer.adapters.git import remote
from upstreamer.model.errors import InputError, UpstreamerError
from upstreamer.model.names import as_input_error, check_argument
from upstreamer.model.pin import Pin
from upstreamer.model.series import Upstream
from upstreamer.ops.context import Context
from upstreamer.ops.trees import open_clone

NIGHTLY = "nightly"


def resolve(context: Context, name: str, upstream: Upstream, revision: str) -> Pin:
    """With both sources, `1.8.0` is a release and all else is git's. A prefix decides instead."""
    with as_input_error():
        check_argument(revision, "revision")
    if revision == NIGHTLY and upstream.nightly is not None:
        return nightly(context, name, upstream)
    url = context.workspace.git_url(upstream)
    source, colon, bare = revision.partition(":")
    if not colon or source not in ("git", "pypi"):
        dotted = revision[0].isdigit() and "." in revision and _is_version(revision)
        source, bare = "pypi" if upstream.pypi and (dotted or not url) else "git", revision
    with as_input_error():
        check_argument(bare, "revision")

    if source == "git" and url:
        return Pin(commit=open_clone(context, name, upstream).resolve(url, bare))
    if source == "git" or not upstream.pypi:
        raise InputError(f"the upstream {name} has no {source} source", "Add one to upstream.toml.")
    if not _is_version(bare):
        hint = None if url else f"The upstream {name} has no git source for branches or commits."
        raise InputError(f"{bare!r} is not a version", hint)
    try:
        return releases.resolve(context.cache, upstream.pypi, str(Version(bare)))
    except UpstreamerError as error:
        if url and bare == revision:
            error.hint = f"{error.hint or ''} For a git tag of that name, write git:{bare}.".strip()
        raise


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
    url, clone = str(context.workspace.git_url(upstream)), open_clone(context, name, upstream)
    refs = remote.list_refs(url)
    if rule.tags is not None:
        tags = [tag for tag in remote.tags(refs) if fnmatchcase(tag, rule.tags)]
        if not tags:
            raise InputError(f"no tag of {name} matches nightly.tags, {rule.tags!r}")
        return Pin(commit=clone.resolve(url, f"refs/tags/{max(tags, key=_tag_order)}", refs))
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


def _tag_order(tag: str) -> tuple[list[int], bool, list[int]]:
    """By their numbers, so that v10 follows v9, and v1.0 follows v1.0-rc2."""
    release, *before = re.split(r"(?<=\d)[._-]?(?:rc|alpha|beta|dev|pre)", tag, maxsplit=1)
    first, second = ([int(n) for n in re.findall(r"\d+", part)] for part in (release, str(before)))
    return first, not before, second


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
