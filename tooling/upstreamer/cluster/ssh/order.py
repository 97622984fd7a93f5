"""What a job takes along to the far end: its settings and its trees.

No forge token goes with it. One in a variable is withheld, as from any rank. One in any other
setting stops the job.
"""

import os
from collections.abc import Collection

import msgspec
from msgspec import Struct, structs

from upstreamer.base.errors import InputError
from upstreamer.cluster.site import Cluster
from upstreamer.evidence.jobs import PendingJob, StagedRun
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.credentials import without_forge_tokens
from upstreamer.patches.patch import parse_patches
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Series, Upstream, Validation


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

    @classmethod
    def of(cls, recorder: Recorder) -> "SentRecorder":
        series, built = recorder.series, recorder.built

        def commit(tree: str) -> str:
            return built.repository.commit_as_tool(tree, None, "Sent")

        upstream = Upstream(format=series.upstream.format, git=".")  # its URL may hold a token
        used = ("pypi", "import_path", "packages", "release_prefix", "build", "overlay")
        sides = recorder.sides and {name: commit(tree) for name, tree in recorder.sides().items()}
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
        )
        refuse_tokens(sent, f"the settings of {series.name} or the options")
        patches = {name: patch.stored() for name, patch in series.patches.items()}
        setup = {name: patch.stored() for name, patch in series.setup.items()}
        # A made-up token may well be part of a test, so here only the user's own ones count.
        own = (value for name, value in os.environ.items() if not without_forge_tokens({name: ""}))
        for token in filter(holds_token, map(os.fsencode, own)):
            if any(token.strip() in data for data in (*patches.values(), *setup.values())):
                raise token_refusal(f"the patches of {series.name}")
        return structs.replace(sent, patches=patches, setup=setup)

    @property
    def commits(self) -> set[str]:
        return {self.pin, self.base, self.tip, *(self.sides or {}).values()}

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
        return Recorder(context, series, built, self.validation, self.options, sides, self.own)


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
