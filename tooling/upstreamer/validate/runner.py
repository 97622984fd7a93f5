"""Run one validation, before and after, and store what happened."""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from upstreamer import __version__
from upstreamer.base import files
from upstreamer.base.errors import ConflictError, NoEnvironmentError
from upstreamer.base.names import FORMAT
from upstreamer.evidence import overrides
from upstreamer.evidence.current import digests, inputs_of
from upstreamer.evidence.jobs import StagedRun
from upstreamer.evidence.overrides import Overrides
from upstreamer.evidence.run import RULES, Cause, Pair, Run, Side
from upstreamer.evidence.store import EvidenceStore, new_run_id
from upstreamer.git.build_repository import BuildRepository
from upstreamer.harness.shared.devices import DEVICES, Accelerator, this_machine
from upstreamer.harness.shared.job import Job, count_up
from upstreamer.harness.shared.reports import Progress, Report, Starting
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.redaction.redactor import own_names
from upstreamer.redaction.runs import settings_with_hashed_secrets, without_secrets
from upstreamer.sharing.share import share
from upstreamer.upstream import series_tests, trees
from upstreamer.upstream.side_trees import side_trees
from upstreamer.upstream.whole_trees import build_repository, whole_tree
from upstreamer.validate import local, native_parts, needed_paths, reused_before
from upstreamer.validate.build_run import conclude, news_of
from upstreamer.validate.collector import Collector, side_behind
from upstreamer.validate.environments import failures, interpreters, layers
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.layers import Environment
from upstreamer.validate.environments.wanted import Source
from upstreamer.validate.job import (
    PreparedJob,
    RunPlan,
    command_line,
    places,
    prepare,
    withheld_notes,
)
from upstreamer.validate.native_parts import BuildError
from upstreamer.validate.opening import opening_of
from upstreamer.validate.sides import unusable
from upstreamer.validate.tree_folder import KeptSides
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.needs import NIGHTLY, Needs
from upstreamer.workspace.settings import Validation, as_shell


@dataclass(frozen=True)
class RunOptions:
    """The user's choice of interpreter, and of what differs from the series."""

    python: str | None = None
    as_is: bool = False
    overrides: Overrides = field(default_factory=Overrides)
    more_pythons: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()  # the series' share of the machine's, while others run beside it

    def for_each_python(self, needs: Needs) -> list["RunOptions"]:
        """Of several interpreters, each runs with the torch that it has."""
        if not self.more_pythons:
            return [self]
        per_python, pinned = [], needs
        for name in (self.python, *self.more_pythons):
            torch = interpreters.inspect(name).torch
            if pinned.torch is None:  # then the first one's stands for the series' own
                pinned = replace(pinned, torch=torch)
            other = [] if torch is None or pinned.accepts_torch(torch) else [f"torch=={torch}"]
            given = replace(self.overrides, packages=(*other, *self.overrides.packages))
            per_python.append(RunOptions(name, self.as_is, given, gpus=self.gpus))
        return per_python


@dataclass(frozen=True)
class Recorder:
    """Makes one run. A cluster uses `begin`, `plan` and `stage`, and launches the job itself."""

    context: Context
    series: StoredSeries
    built: trees.SeriesCommits
    validation: Validation
    options: RunOptions
    sides: Callable[[], dict[str, str]] | None = None  # their trees, if not the series' own two
    own: Collection[str] = ()  # more files that an overlay must take from the tree
    harness: local.LocalHarness | None = None  # one that other runs use too
    home: Context | None = None  # the one with the upstream's clone, if `context` is a cluster's
    reuses: bool = False  # whether the before side may come from an earlier run, or go to a later

    def record(self, elsewhere: Path | None = None, *, checking: bool = False) -> Run:
        """Run on this machine. A run that is stored `elsewhere` is no evidence."""
        run = replace(self.begin(), checking=checking)
        try:
            return self._store(run, partial(self._perform, run, self.plan()), elsewhere)
        except NoEnvironmentError as error:
            self.record_failure(run, error, elsewhere)
            raise

    def record_failure(
        self, run: Run, error: NoEnvironmentError, elsewhere: Path | None = None
    ) -> None:
        """Keep the reason and the log, for `status` and `report`. The error then names the log."""
        self._store(run, partial(failures.not_installed, run, error.message, error.log), elsewhere)
        if error.log:
            workspace = self.context.workspace
            log = (elsewhere or workspace.evidence / self.series.name) / run.id / failures.LOG
            error.hint = f"{error.hint} pip's output is in {log}"

    def _store(self, run: Run, complete: Callable[[Path], Run], elsewhere: Path | None) -> Run:
        """`complete` is given the folder for the logs."""
        store = EvidenceStore(self.context.workspace, self.series.name)
        with store.recording(run.id, elsewhere) as folder:
            run = store.finish(complete(folder))
            root, given = self.context.workspace.root, [self.options.overrides]
            run = without_secrets(run, folder, root, self.validation, given)
            store.write(folder, run)
        if not elsewhere and not run.checking:
            share(self.context, self.series.name)
        return run

    def begin(self) -> Run:
        started, given = datetime.now(UTC), self.options.overrides
        changes = settings_with_hashed_secrets(given.changes(self.validation), Cleaner())
        return Run(
            format=FORMAT,
            rules=RULES,
            id=new_run_id(started),
            series=self.series.name,
            validation=self.validation.name,
            started=started,
            finished=started,
            inputs=inputs_of(self.context.workspace, self.series, self.validation),
            hardware=this_machine(),
            versions={"upstreamer": __version__},
            places=dict(own_names()),
            overrides=changes,
            deviations=tuple(given.deviations(self.validation, changes)),
        )

    def plan(self) -> RunPlan:
        given = self.options.overrides
        validation = overrides.applied(self.validation, given.changes(self.validation))
        # A chosen seed replays its pair alone, unless more are asked for.
        first = self.harness.first_seed if self.harness else local.new_seed()
        first = first if given.seed is None else given.seed
        count = given.repeat or (validation.repeat if given.seed is None else 1)
        launcher = given.launcher or validation.usual_launcher
        return RunPlan(validation, launcher, range(first, first + count))

    def stage(
        self, run: Run, plan: RunPlan, folder: Path, kept: KeptSides | None = None
    ) -> tuple[StagedRun, tuple[Job, Interpreter] | None]:
        """Prepare the trees and the environment. The trees go into `folder`, or else into `kept`.

        There is no job if a side cannot be made, or if the run is skipped for a path in `needs`.
        """
        workspace, cache, series = self.context.workspace, self.context.cache, self.series
        stored = overrides.applied(self.validation, run.overrides)  # which holds no secret

        def without_job(side: Side) -> tuple[StagedRun, None]:
            return StagedRun(run=replace(run, pairs=(Pair(side, side),)), validation=stored), None

        try:
            tree_ids = self.side_trees()
        except ConflictError as error:
            return without_job(unusable("setup", error.message))
        whole = self.whole_trees(tree_ids)
        if why := needed_paths.missing(stored, workspace.root, self.built.repository, whole):
            return StagedRun(run=replace(run, skipped=why), validation=stored), None
        environment = self.environment(*reversed(whole.values()))
        python = environment.python
        repository, roots = self.built.repository, kept.lay_out(whole) if kept else None
        prepared = prepare(workspace, cache, series, plan, repository, whole, folder, kept=roots)
        try:
            notes, built_files = self._add_native_parts(plan.validation, prepared, python)
        except BuildError as error:
            return without_job(unusable("build", str(error)))
        notes += withheld_notes(plan.validation.env)
        needs = series.settings.needs(self.validation)
        deviations = [*run.deviations, *needs.deviations(python.installed)]
        if self.needs.torch == NIGHTLY and self.needs.environment != "as-is":
            notes.append(f"the nightly was torch {python.torch}")
        elif needs.torch == NIGHTLY:
            deviations.append(f"ran with torch {python.torch}, where the series names the nightly")
        packages = environment.requirements if needs.references else ()
        names = needs.expanded(packages).distributions + (
            ["pytest"] if self.validation.program == "pytest" else []
        )
        versions = {name: python.installed[name] for name in names if name in python.installed}
        change = self.built.repository, self.built.base, self.built.tip
        staged = StagedRun(
            run=replace(
                run,
                command=command_line(prepared.job, python),
                places={**places(prepared.job, python, cache), **run.places},
                launcher=plan.launcher,
                notes=(*notes, *environment.notes),
                requirements=packages,
                loaded=tuple(built_files),
                versions={**run.versions, **versions},
                deviations=tuple(deviations),
            ),
            validation=stored,
            trees=tree_ids,
            absent=prepared.absent,
            seeds=tuple(plan.seeds),
            files={**run.inputs.files, **digests(workspace, prepared.job.named)},
            lent_tests=tuple(series_tests.lent_by_default(*change, self.validation)),
            test_files=series_tests.changed_files(*change),
            added_names=series_tests.names_added(*change),
        )
        return staged, (prepared.job, python)

    def _perform(self, run: Run, plan: RunPlan, logs: Path) -> Run:
        device = DEVICES[plan.validation.device]
        given, shortage = device.take(plan.validation.ranks, plan.validation.env)
        if shortage:
            return replace(run, skipped=shortage)
        if given and self.options.gpus:
            given = [gpu for gpu in device.find(os.environ) if gpu.id in self.options.gpus]
            given = given[: plan.validation.ranks]
        cache, upstream = self.context.cache, self.series.upstream
        with files.scratch(cache.scratch) as folder, ExitStack() as stack:
            # A build and an overlay make folders of their own.
            is_plain = not (
                plan.validation.overlays(upstream) or plan.validation.build_command(upstream)
            )
            kept = KeptSides(cache, self.built.repository, stack) if is_plain else None
            staged, ready = self.stage(run, plan, folder, kept)
            if ready is None:
                return staged.run
            job, python = ready
            device.bind(job, given)
            cache.imports.mkdir(exist_ok=True)
            job.bytecode = str(cache.imports)
            job.opening = opening_of(job, self.built.repository, staged.trees, python, cache)
            staged = replace(staged, run=_with_devices(staged.run, given))
            circumstances = reused_before.circumstances_of(staged, plan, job, python)
            if earlier := self._earlier(staged, circumstances):
                staged = replace(staged, seeds=(earlier.seed,))
            collector = Collector(staged, logs)
            reused = earlier and reused_before.ReusedBefore(earlier, job, staged, collector)

            def on_report(report: Report) -> None:
                self._show(staged, report)
                if kept and isinstance(report, Starting):
                    kept.reset(side_behind(report.side))
                    count_up(job.go_ahead)
                (reused or collector).add(report)

            try:
                launch = self.harness.launch if self.harness else local.launch
                failure = launch(job, python, on_report)
            finally:
                self.context.show_ranks(())
            workspace, cause = self.context.workspace, Cause("launch", (), failure)
            run = conclude(staged, collector, cause, workspace, workspace.root)
            if self.reuses:
                reused_before.write_memo(circumstances, collector)
            run = reused.disclosed(run) if reused and run.pairs else run
            return self.with_unmet_imports(run, plan.validation, job, python, logs)

    def _earlier(self, staged: StagedRun, circumstances: str) -> reused_before.Earlier | None:
        given = self.options.overrides
        asks_for_pairs = given.repeat or given.seed is not None or self.validation.repeat > 1
        if not self.reuses or asks_for_pairs or "before" not in staged.trees:
            return None
        return reused_before.find_earlier(self.context.workspace, staged, circumstances)

    def with_unmet_imports(
        self, run: Run, validation: Validation, job: Job, python: Interpreter, logs: Path
    ) -> Run:
        listed = self.own_requirements
        return failures.with_unmet_imports(run, validation, listed, job, python, logs)

    @property
    def own_requirements(self) -> tuple[str, ...] | None:
        """As series.toml has them, or None if nothing is installed."""
        own = self.series.settings.needs(self.validation).requirements or ()
        return None if self.needs.environment == "as-is" else own

    def _add_native_parts(
        self, validation: Validation, prepared: PreparedJob, python: Interpreter
    ) -> tuple[list[str], list[str]]:
        """Returns notes, and the changed files that the after side's build read."""
        upstream, repository = self.series.upstream, self.built.repository
        if validation.overlays(upstream):
            changed = (repository.changed_paths(self.built.pin, t) for t in prepared.trees.values())
            patched = set(self.own).union(*changed)
            return native_parts.overlay(prepared, upstream.import_path, python, patched), []
        if command := validation.build_command(upstream):
            cache, history = self.context.cache, self.build_repository()
            read = native_parts.build(cache, command, validation.env, prepared, python, history)
            return [f"each side's tree was first built with: {as_shell(command)}"], read
        return [], []

    def whole_trees(self, trees: dict[str, str]) -> dict[str, str]:
        home = self.home or self.context
        return {side: whole_tree(home, self.series, tree) for side, tree in trees.items()}

    def build_repository(self) -> BuildRepository | None:
        return build_repository(self.home or self.context, self.series)

    def side_trees(self) -> dict[str, str]:
        if self.sides:
            return self.sides()
        before, after = side_trees(self.series, self.built, self.validation)
        if self.validation.role == "new":  # what it tests does not exist before
            return {"after": after}
        return {"before": before, "after": after}

    @property
    def needs(self) -> Needs:
        """The validation's, with the command line's choices."""
        given = self.options.overrides.packages
        needs = self.series.settings.needs(self.validation).with_packages(given)
        if self.options.as_is:
            return replace(needs, environment="as-is")
        return replace(needs, environment=None) if given else needs

    def environment(self, *trees: str) -> Environment:
        """With what these trees require. Where they differ, the first one counts."""
        cache, needs = self.context.cache, self.needs
        chosen = interpreters.choose(self.options.python, needs, cache.say)
        source = Source.of(self.series, self.built.repository, *trees)
        pytest, gpu = self.validation.program == "pytest", self.validation.device == "cuda"
        return layers.prepare(cache, chosen, needs, source, pytest=pytest, gpu=gpu)

    def _show(self, staged: StagedRun, report: Report) -> None:
        if isinstance(report, Progress):
            self.context.show_ranks(report.ranks)
        elif news := news_of(staged, report):
            self.context.show_ranks(())
            self.context.say(news)


def _with_devices(run: Run, given: list[Accelerator]) -> Run:
    driver = {"driver": given[0].driver} if given and given[0].driver else {}
    return replace(
        run,
        hardware=this_machine(given),
        versions={**run.versions, **driver},
    )
