"""Import a pull request's commits and prose."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from msgspec import structs

from upstreamer.adapters.forge import block
from upstreamer.adapters.forge.api import Forge
from upstreamer.adapters.forge.replies import Pull
from upstreamer.adapters.git import outgoing
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.git.user import OwnClone
from upstreamer.adapters.patch_sources import Sources, read_commits
from upstreamer.adapters.store import published, tomlfile
from upstreamer.adapters.store.series import PATCH_LIMIT, StoredSeries, load_prose, load_series
from upstreamer.base import files, text
from upstreamer.model.errors import ConflictError, InputError, UnavailableError
from upstreamer.model.patch import Patch
from upstreamer.model.pin import COMMIT_ID
from upstreamer.model.revisions import changed_lines
from upstreamer.ops import forges
from upstreamer.ops.context import Context
from upstreamer.ops.import_ import Imported, import_sources


def import_pull(context: Context, name: str, link: str, *, setup: str | None = None) -> Imported:
    series = load_series(context.workspace, name)
    forge = forges.open_forge(context, series)
    pull = forge.pull(link)
    is_own = _is_own(forge, pull, series)
    reader = _Reader(context, forge, pull, series, is_own and setup is None)
    try:
        imported = import_sources(context, name, reader.sources, setup)
    except ConflictError as error:
        if reader.start and reader.start != series.settings.pin.commit:
            error.hint = f"The pull request starts from {reader.start}: try a series with that pin."
        raise
    if setup is not None:
        return imported
    with context.editing(name) as series:
        if is_own and reader.is_whole:
            record = published.read(context.workspace, name)
            heads = (*record.heads, reader.head)
            published.write(context.workspace, name, structs.replace(record, heads=heads))
        notes = _take_prose(context, series, pull)
        _link(context, series, pull, is_own)
    return replace(imported, notes=[*imported.notes, *notes])


def _is_own(forge: Forge, pull: Pull, series: StoredSeries) -> bool:
    """Whether `publish` is to update it. An open one of the user's is, unless another is named."""
    if series.settings.pull_request:
        with suppress(InputError):
            return forge.pull(series.settings.pull_request).html_url == pull.html_url
    elif forge.token and pull.state == "open":
        with suppress(UnavailableError):  # a workflow's token is no user's
            return pull.is_by(forge.login)
    return False


class _Reader:
    def __init__(
        self, context: Context, forge: Forge, pull: Pull, series: StoredSeries, is_own: bool
    ) -> None:
        self._forge, self._pull, self._series = forge, pull, series
        self._sent: list[str] = []  # what the series has published, or taken from there before
        if is_own and series.patches:
            stamped = block.parse(pull.body).stamp.head
            heads = [*published.read(context.workspace, series.name).heads, stamped]
            self._sent = list(filter(COMMIT_ID.fullmatch, heads))
        self.head = self.start = ""
        self.is_whole = True

    @contextmanager
    def sources(self, cached: Repository) -> Iterator[Sources]:
        upstream = self._fetch(cached)
        listed = outgoing.commits_of(cached, self.head, [*upstream, *self._sent])
        merges = [each for each in listed if " " in each.content[0]]
        self.start = cached.git("merge-base", self.head, *upstream, check=False).text
        clone, notes = OwnClone(cached.path, cached), []
        if merges and not self._series.patches and self.start:
            # A merge may hold changes of its own, and the commits around it have other bases.
            whole = clone.patch(next(each.id for each in listed if each not in merges), PATCH_LIMIT)
            diff = cached.diff(self.start, self.head, 3)
            patches = [replace(whole, subject=self._pull.title, body="", verbatim=None, diff=diff)]
            notes.append(f"its {len(listed)} commits hold a merge, so they became one patch")
        else:
            patches = [clone.patch(each.id, PATCH_LIMIT) for each in listed if each not in merges]
            notes += [f"left out the merge {each.id[:12]}" for each in merges]
            self.is_whole = not merges
        # On top of what was sent, the same lines under another subject are in another place.
        on_top = any(cached.is_ancestor(each, self.head) for each in self._sent)

        def key(patch: Patch) -> tuple[str, str]:
            return changed_lines(patch.diff), patch.subject if on_top else ""

        had = set(map(key, self._series.stack.values()))
        new = [each for each in patches if key(each) not in had]
        notes += [f"the series has {each.subject!r} already" for each in patches if each not in new]
        self.is_whole &= len(new) == len(patches)
        url = self._pull.html_url
        if not new:
            raise InputError(f"{url} has no commit that the series lacks")
        sources = read_commits(url, ((url, each) for each in new), cached)
        yield replace(sources, notes=[*notes, *sources.notes])

    def _fetch(self, cached: Repository) -> list[str]:
        """The upstream's commits that the pull request was made on."""
        pull = self._pull
        remote = forges.remote(self._forge, cached, pull.base.repo or self._forge.upstream)
        if (head := remote.fetch(f"refs/pull/{pull.number}/head")) is None:
            raise UnavailableError(f"the forge no longer has the commits of {pull.html_url}")
        self.head = head
        tip = remote.fetch(f"refs/heads/{pull.base.ref}")
        ends = [pull.merge_base or pull.base.sha, tip or ""]
        # Once it is merged, the branch itself holds the pull request's commits.
        ends = [each for each in ends if COMMIT_ID.fullmatch(each) and cached.find_commit(each)]
        if not (ends := [each for each in ends if not cached.is_ancestor(head, each)]):
            raise InputError(f"{pull.html_url} has no commit of its own that can still be found")
        return ends


def _take_prose(context: Context, series: StoredSeries, pull: Pull) -> list[str]:
    """Never rendered evidence, which would pass for prose here and outlive its runs."""
    try:
        body = block.parse(pull.body)
    except (ConflictError, InputError):
        return ["its body holds rendered evidence, so it was not taken as prose"]
    own = load_prose(context.workspace, series)
    prose = f"# {pull.title}\n\n{text.unix_lines(body.theirs)}".strip()
    if own and (body.block is not None or own == prose):
        return []
    path = series.folder / (f"description-{pull.number}.md" if own else "description.md")
    if own and path.exists():
        return []
    files.write_atomic(path, f"{prose}\n".encode(errors="replace"))
    where = context.workspace.label(path)
    return [f"its title and text are in {where}; what they claim was not checked"]


def _link(context: Context, series: StoredSeries, pull: Pull, is_own: bool) -> None:
    settings, url = series.settings, pull.html_url
    path = context.workspace.series_file(series.name)
    label = context.workspace.label(path)
    if is_own and not settings.pull_request:
        tomlfile.edit(path, label, lambda table: tomlfile.assign(table, {"pull_request": url}))
    elif not is_own and url not in settings.related:
        tomlfile.edit(path, label, lambda table: tomlfile.append(table, "related", [url]))
