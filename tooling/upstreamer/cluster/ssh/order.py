"""What a job takes along to the far end: its settings and its trees.

No forge token goes with it. One in a variable is withheld, as from any rank. One in any other
setting stops the job.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct, structs

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.cluster.site import Cluster
from upstreamer.evidence.jobs import PendingJob, StagedRun
from upstreamer.git.build_repository import BuildRepository
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.credentials import without_forge_tokens
from upstreamer.patches.patch import parse_patches
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Series, Upstream, Validation


class SentHistory(Struct, frozen=True):
    """A `BuildRepository`. A version needs the commits and the tags, but none of their files."""

    pin: str
    tags: dict[str, str]
    pack: bytes

    @classmethod
    def of(cls, history: BuildRepository) -> "SentHistory":
        objects = [
            *history.source.git("rev-list", history.pin).text.split(),
            *history.tags.values(),
        ]
        listing = "".join(f"{name}\n" for name in objects).encode()
        pack = history.source.git("pack-objects", "--stdout", "--quiet", stdin=listing).stdout
        return cls(history.pin, history.tags, pack)


@dataclass(frozen=True, kw_only=True)
class _ReceivedRecorder(Recorder):
    """The far end cannot ask the upstream for anything, so it has only what was sent."""

    sent: "SentRecorder"

    def whole_trees(self, trees: dict[str, str]) -> dict[str, str]:
        tree_of = self.built.repository.tree_of
        return {side: tree_of(self.sent.whole[tree]) for side, tree in trees.items()}

    def build_repository(self) -> BuildRepository | None:
        if (history := self.sent.history) is None:
            return None
        self.built.repository.git("index-pack", "--stdin", stdin=history.pack)
        return BuildRepository(self.built.repository, history.pin, history.tags)


class SentRecorder(Struct, frozen=True, kw_only=True):
    """A `Recorder`, as data. Its commits have no parents, so that no history has to be sent."""

    upstream: Upstream
    settings: Series
    patches: dict[str, bytes]
    setup: dict[str, bytes]
    pin: str
    base: str
    tip: str
    validation: Validation
    options: RunOptions
    sides: dict[str, str] | None  # commits, of the recorder's own choice of trees
    own: list[str]
    whole: dict[str, str]  # for each side's tree, a commit with its submodules and LFS files
    history: SentHistory | None

    @classmethod
    def of(cls, recorder: Recorder) -> "SentRecorder":
        series, built = recorder.series, recorder.built

        def commit(tree: str) -> str:
            return built.repository.commit_as_tool(tree, None, "Sent")

        upstream = Upstream(format=series.upstream.format, git=".")  # its URL may hold a token
        used = ("pypi", "import_path", "packages", "release_prefix", "build", "overlay")
        sides = recorder.sides and {name: commit(tree) for name, tree in recorder.sides().items()}
        trees: dict[str, str] = {}
        with suppress(ConflictError):  # the far end records which setup patch does not fit
            trees = recorder.side_trees()
        whole = {trees[side]: commit(tree) for side, tree in recorder.whole_trees(trees).items()}
        builds = recorder.validation.build_command(series.upstream)
        history = recorder.build_repository() if builds else None
        sent = cls(
            upstream=structs.replace(upstream, **{k: getattr(series.upstream, k) for k in used}),
            settings=structs.replace(series.settings, validation=()),
            patches={},
            setup={},
            pin=commit(built.pin),
            base=commit(built.base),
            tip=commit(built.tip),
            validation=_without_tokens(recorder.validation),
            options=recorder.options,
            sides=sides,
            own=list(recorder.own),
            whole=whole,
            history=None,
        )
        refuse_tokens(sent, f"the settings of {series.name} or the options")
        patches = {name: patch.stored() for name, patch in series.patches.items()}
        setup = {name: patch.stored() for name, patch in series.setup.items()}
        # A made-up token may well be part of a test, so here only the user's own ones count.
        own = (value for name, value in os.environ.items() if not without_forge_tokens({name: ""}))
        for token in filter(holds_token, map(os.fsencode, own)):
            if any(token.strip() in data for data in (*patches.values(), *setup.values())):
                raise token_refusal(f"the patches of {series.name}")
        packed = history and SentHistory.of(history)
        return structs.replace(sent, patches=patches, setup=setup, history=packed)

    @property
    def commits(self) -> set[str]:
        return {self.pin, self.base, self.tip, *(self.sides or {}).values(), *self.whole.values()}

    def as_recorder(self, context: Context, name: str, repository: Repository) -> Recorder:
        series = StoredSeries(
            name=name,
            folder=context.workspace.series_file(name).parent,
            upstream=self.upstream,
            settings=self.settings,
            patches={file: parse_patches(data)[0] for file, data in self.patches.items()},
            setup={file: parse_patches(data)[0] for file, data in self.setup.items()},
            below={},  # `base` has them
            held=False,
        )
        built = SeriesCommits(repository, self.pin, self.base, (self.tip,))
        trees = {side: repository.tree_of(commit) for side, commit in (self.sides or {}).items()}
        sides = (lambda: trees) if trees else None
        given = self.validation, self.options, sides, self.own
        return _ReceivedRecorder(context, series, built, *given, sent=self)


class Order(Struct, frozen=True):
    cluster: Cluster
    job: PendingJob
    recorders: list[SentRecorder]
    repository: str  # at the far end


def as_sent(job: PendingJob) -> PendingJob:
    """Without the settings in its runs' inputs, and our secrets. Both are put back at home."""

    def bare(task: StagedRun) -> StagedRun:
        inputs = structs.replace(task.run.inputs, settings={}, requirements={}, imports={})
        run = structs.replace(task.run, inputs=inputs)
        return StagedRun(run=run, validation=_without_tokens(task.validation))

    return structs.replace(job, address=None, tasks=tuple(map(bare, job.tasks)))


def _without_tokens(validation: Validation) -> Validation:
    return structs.replace(validation, env=without_forge_tokens(validation.env))


def holds_token(data: bytes) -> bool:
    return not without_forge_tokens({"TEXT": data.decode("latin-1")})


def refuse_tokens(value: object, label: str) -> None:
    if holds_token(msgspec.json.encode(value)):
        raise token_refusal(label)


def token_refusal(label: str) -> InputError:
    return InputError(
        f"there is a forge token in {label}, and none is sent to another machine",
        "Take it out. pip at the far end can have a password of its own in ~/.netrc.",
    )


def pack(repository: Repository, wanted: Collection[str], there: Collection[str]) -> bytes:
    """The objects of these commits, without those of the commits that the far end has."""
    with repository.batch():
        known = [f"^{repository.tree_of(commit)}" for commit in there if repository.has(commit)]
    revisions = "".join(f"{revision}\n" for revision in [*wanted, *known]).encode()
    return repository.git("pack-objects", "--revs", "--stdout", "--quiet", stdin=revisions).stdout
