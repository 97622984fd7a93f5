"""`import --pr`: takes a pull request's commits and prose into a series."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from msgspec import structs

from upstreamer.base import text
from upstreamer.base.errors import ConflictError, InputError, UnavailableError
from upstreamer.base.names import COMMIT_ID
from upstreamer.evidence import published
from upstreamer.evidence.revisions import changed_lines
from upstreamer.git import outgoing
from upstreamer.git.repository import Repository
from upstreamer.importing.append import ImportedPatches, prepare
from upstreamer.importing.sources import Sources, read_commits
from upstreamer.importing.user_clone import OwnClone
from upstreamer.patches.patch import Patch
from upstreamer.publish.body_block import parse_body
from upstreamer.publish.forge import open_forge
from upstreamer.publish.forge.interface import Forge, PullRequest
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PATCH_LIMIT, StoredSeries, load_prose, load_series
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.rewrite import Rewrite


def import_pull(
    context: Context, name: str, link: str, *, setup: str | None = None
) -> ImportedPatches:
    series = load_series(context.workspace, name)
    forge = open_forge(context, series.upstream_name)
    pull = forge.pull(link)
    is_own = setup is None and is_own_pull(forge, pull, series)
    with context.editing(name) as series:
        record, sent = published.read(context.workspace, name), []
        if is_own and series.patches:
            sent = [*record.heads, parse_body(pull.body).stamp.head]
        reader = _PullReader(forge, pull, series, list(filter(COMMIT_ID.fullmatch, sent)))
        try:
            prepared = prepare(context, series, reader.sources, setup)
        except ConflictError as error:
            if (start := reader.start) and start != series.settings.pin.commit:
                error.hint = f"The pull request starts from {start}: try a series with that pin."
            raise
        if setup is not None:
            return prepared.commit(context)
        rewrite, notes = linked(context, prepared.rewrite, pull, is_own)
        imported = replace(prepared, rewrite=rewrite).commit(context)
        if is_own and reader.took_all:
            note_head(context.workspace, name, reader.head)
    return replace(imported, notes=[*imported.notes, *notes])


def linked(
    context: Context, rewrite: Rewrite, pull: PullRequest, is_own: bool
) -> tuple[Rewrite, list[str]]:
    """The change with the pull request's link and prose added, and notes."""
    settings = rewrite.series.settings
    prose, notes = _prose_to_take(context, rewrite.series, pull)
    rewrite = replace(rewrite, prose=prose)
    if is_own and not settings.pull_request:
        rewrite = replace(rewrite, keys={"pull_request": pull.url})
    elif not is_own and pull.url not in settings.related:
        rewrite = replace(rewrite, more_related=[pull.url])
    return rewrite, notes


def note_head(workspace: Workspace, name: str, head: str) -> None:
    """Let `publish` push over this head. Call it only once the series has all of its commits."""
    record = published.read(workspace, name)
    if head not in record.heads:
        record = structs.replace(record, heads=(*record.heads, head))
        published.write(workspace, name, record)
        published.share(workspace, name, record)


def fetch_commits(forge: Forge, pull: PullRequest, cached: Repository) -> tuple[str, list[str]]:
    """Fetch a pull request. Returns its head, and the upstream's commits that it was made on."""
    hosted = pull.base.repository or forge.upstream
    if (head := forge.fetch_pull(cached, hosted, pull.number)) is None:
        raise UnavailableError(f"the forge no longer has the commits of {pull.url}")
    tip = forge.remote(cached, hosted).fetch(f"refs/heads/{pull.base.name}")
    bases = [
        base
        for base in filter(COMMIT_ID.fullmatch, [pull.base.commit, tip or ""])
        # Once the pull request is merged, the branch itself holds its commits.
        if cached.find_commit(base) and not cached.is_ancestor(head, base)
    ]
    if not bases:
        raise InputError(f"{pull.url} has no commit of its own that can still be found")
    return head, bases


def is_own_pull(forge: Forge, pull: PullRequest, series: StoredSeries) -> bool:
    """Whether `publish` is to update it: the series names it, or else it is the user's and open."""
    if series.settings.pull_request:
        with suppress(InputError):
            return forge.pull(series.settings.pull_request).url == pull.url
    elif pull.state == "open":
        with suppress(UnavailableError):  # there is no token, or it is a workflow's
            return pull.is_by(forge.login)
    return False


@dataclass
class _PullReader:
    forge: Forge
    pull: PullRequest
    series: StoredSeries
    sent: list[str]  # the commits that the series has published there, or imported before
    # `sources` sets these.
    head: str = ""
    start: str = ""
    took_all: bool = True

    @contextmanager
    def sources(self, cached: Repository) -> Iterator[Sources]:
        """The pull request's commits that the series lacks."""
        self.head, bases = fetch_commits(self.forge, self.pull, cached)
        url = self.pull.url
        commits = outgoing.commits_of(cached, self.head, [*bases, *self.sent])
        merges = [commit.id for commit in commits if len(commit.parents) > 1]
        plain = [commit.id for commit in commits if commit.id not in merges]
        self.start = cached.git("merge-base", self.head, *bases, check=False).text
        clone = OwnClone(cached.path, cached)
        if merges and plain and not self.series.patches and self.start:
            ids = [commit.id for commit in commits]
            patches, notes = clone.patches(ids, self.start, self.pull.title)
        else:
            patches = [clone.patch(commit, PATCH_LIMIT) for commit in plain]
            notes = [f"left out the merge {merge[:12]}" for merge in merges]
            self.took_all = not merges
        # On top of what was sent, the same lines under another subject are in another place.
        is_on_top = any(cached.is_ancestor(commit, self.head) for commit in self.sent)

        def identity(patch: Patch) -> tuple[str, str]:
            return changed_lines(patch.diff), patch.subject if is_on_top else ""

        known = set(map(identity, self.series.stack.values()))
        if not (new := [patch for patch in patches if identity(patch) not in known]):
            raise InputError(f"{url} has no commit that the series lacks")
        notes += [f"the series has {old.subject!r} already" for old in patches if old not in new]
        self.took_all &= len(new) == len(patches)
        sources = read_commits(url, ((url, patch) for patch in new), cached)
        yield replace(sources, notes=[*notes, *sources.notes])


def _prose_to_take(
    context: Context, series: StoredSeries, pull: PullRequest
) -> tuple[dict[str, bytes], list[str]]:
    """The file to write, if any, and notes. Rendered evidence would outlive its runs as prose."""
    try:
        body = parse_body(pull.body)
    except (ConflictError, InputError):
        return {}, ["its body holds rendered evidence, so it was not taken as prose"]
    own = load_prose(context.workspace, series)
    prose = f"# {pull.title}\n\n{text.unix_lines(body.outside)}".strip()
    path = series.folder / (f"description-{pull.number}.md" if own else "description.md")
    if own and (body.block is not None or own == prose or path.exists()):
        return {}, []
    where = context.workspace.label(path)
    note = f"its title and text are in {where}; what they claim was not checked"
    return {path.name: f"{prose}\n".encode(errors="replace")}, [note]
