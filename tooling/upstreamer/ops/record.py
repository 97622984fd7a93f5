"""Run one validation, before and after, and store what happened."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from upstreamer import __version__
from upstreamer.adapters import environments, hardware, interpreters
from upstreamer.adapters.compiled import BuildError
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch import local
from upstreamer.adapters.launch.collector import Collector
from upstreamer.adapters.launch.job import Plan, Prepared, command_line, places, prepare
from upstreamer.adapters.launch.reports import Progress, Report
from upstreamer.adapters.launch.sides import unusable
from upstreamer.adapters.render.private import own_names
from upstreamer.adapters.store.evidence import EvidenceStore, new_run_id
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.harness import devices
from upstreamer.harness.protocol import Job
from upstreamer.harness.seeds import FAMILY
from upstreamer.model import overrides
from upstreamer.model.environment import Needs
from upstreamer.model.errors import ConflictError
from upstreamer.model.evidence import SIDES, Cause, Pair, Run, Side
from upstreamer.model.overrides import Overrides
from upstreamer.model.pending import Staged
from upstreamer.model.series import FORMAT, Validation
from upstreamer.ops import completing, trees
from upstreamer.ops.concluding import conclude, news_of
from upstreamer.ops.context import Context
from upstreamer.ops.standing import digests, inputs_of


@dataclass(frozen=True)
class Where:
    """The user's choice of interpreter, and of what differs from the series."""

    python: str | None = None
    as_is: bool = False
    overrides: Overrides = field(default_factory=Overrides)
    more_pythons: tuple[str, ...] = ()

    def each(self, needs: Needs) -> list["Where"]:
        """Of several interpreters, each runs with the torch that it has."""
        if not self.more_pythons:
            return [self]
        found, pinned = [], needs
        for name in (self.python, *self.more_pythons):
            torch = interpreters.inspect(name).torch
            if pinned.torch is None:  # then the first one's stands for the series' own
                pinned = replace(pinned, torch=torch)
            other = [] if torch is None or pinned.accepts_torch(torch) else [f"torch=={torch}"]
            given = replace(self.overrides, packages=(*other, *self.overrides.packages))
            found.append(Where(name, self.as_is, given))
        return found


@dataclass(frozen=True)
class Recorder:
    context: Context
    series: StoredSeries
    built: trees.Built
    validation: Validation
    where: Where
    sides: Callable[[], dict[str, str]] | None = None  # their trees, if not the series' own two
    own: Collection[str] = ()  # more files that an overlay must take from the tree

    def record(self, elsewhere: Path | None = None, *, checking: bool = False) -> Run:
        """Run on this machine. A run that is stored `elsewhere` is no evidence."""
        run = replace(self.begin(), checking=checking)
        store = EvidenceStore(self.context.workspace, self.series.name)
        with store.recording(run.id, elsewhere) as folder:
            run = replace(self._perform(run, self.plan(), folder), finished=datetime.now(UTC))
            store.write(folder, run)
        return run

    def begin(self) -> Run:
        started, given = datetime.now(UTC), self.where.overrides
        return Run(
            format=FORMAT,
            id=new_run_id(started),
            series=self.series.name,
            validation=self.validation.name,
            started=started,
            finished=started,
            inputs=inputs_of(self.context.workspace, self.series, self.validation),
            hardware=hardware.describe(),
            versions={"upstreamer": __version__},
            places=dict(own_names()),
            overrides=given.stored(self.validation),
            deviations=tuple(given.deviations(self.validation)),
        )

    def plan(self) -> Plan:
        given = self.where.overrides
        validation = overrides.applied(self.validation, given.changes(self.validation))
        # A chosen seed replays its pair alone, unless more are asked for.
        first = secrets.randbelow(1 << 26) * FAMILY if given.seed is None else given.seed
        count = given.repeat or (validation.repeat if given.seed is None else 1)
        launcher = given.launcher or validation.usual_launcher
        return Plan(validation, launcher, range(first, first + count))

    def stage(
        self, run: Run, plan: Plan, folder: Path
    ) -> tuple[Staged, tuple[Job, Interpreter] | None]:
        """Prepare the trees and the environment. There is no job if a side cannot be made."""
        workspace, cache, series = self.context.workspace, self.context.cache, self.series
        stored = overrides.applied(self.validation, run.overrides)  # which holds no secret

        def without_job(side: Side) -> tuple[Staged, None]:
            return Staged(run=replace(run, pairs=(Pair(side, side),)), validation=stored), None

        try:
            tree_ids = self.sides() if self.sides else self._own_sides()
        except ConflictError as error:
            return without_job(unusable("setup", error.message))
        python = self._interpreter()
        prepared = prepare(workspace, cache, series, plan, self.built.repository, tree_ids, folder)
        try:
            notes = self._complete(plan.validation, prepared, python)
        except BuildError as error:
            return without_job(unusable("build", str(error)))
        if withheld := sorted({*plan.validation.env} - {*prepared.job["env"]}):
            notes.append(f"{', '.join(withheld)} was withheld, as forge tokens always are")
        needs = series.settings.needs(self.validation)
        names = [*needs.distributions, *["pytest"] * (self.validation.program == "pytest")]
        versions = {name: python.installed[name] for name in names if name in python.installed}
        staged = Staged(
            run=replace(
                run,
                command=command_line(prepared.job, python),
                places={**places(prepared.job, python, cache), **run.places},
                launcher=plan.launcher,
                notes=tuple(notes),
                versions={**run.versions, **versions},
                deviations=(*run.deviations, *needs.deviations(python.installed)),
            ),
            validation=stored,
            trees=prepared.trees,
            absent=prepared.absent,
            seeds=tuple(plan.seeds),
            files={**run.inputs.files, **digests(workspace, prepared.job["named"])},
        )
        return staged, (prepared.job, python)

    def _perform(self, run: Run, plan: Plan, logs: Path) -> Run:
        device, ranks, env = plan.validation.device, plan.validation.ranks, plan.validation.env
        given = devices.accelerators(device, env)[:ranks]
        if device != "cpu" and len(given) < ranks:
            return replace(run, skipped=devices.why_too_few(device, ranks, env))
        with files.scratch(self.context.cache.scratch) as folder:
            staged, ready = self.stage(run, plan, folder)
            if ready is None:
                return staged.run
            job, python = ready
            devices.bind(job, given)
            staged = replace(staged, run=_with_devices(staged.run, given))
            collector = Collector(staged, logs)

            def on_report(report: Report) -> None:
                self._show(staged, report)
                collector.add(report)

            try:
                failure = local.launch(job, python, on_report)
            finally:
                self.context.show_ranks(())
        return conclude(staged, collector, Cause("launch", (), failure), self.context.workspace)

    def _complete(
        self, validation: Validation, prepared: Prepared, python: Interpreter
    ) -> list[str]:
        series, built = self.series, self.built
        if not validation.overlays(series.upstream):
            return completing.build(self.context.cache, series, validation, prepared, python)
        changed = (
            built.repository.changed_paths(built.pin, each) for each in prepared.trees.values()
        )
        return completing.overlay(series, prepared, python, set(self.own).union(*changed))

    def _own_sides(self) -> dict[str, str]:
        found = trees.side_trees(self.series, self.built, self.validation)
        return dict(zip(SIDES, found, strict=True))

    def _interpreter(self) -> Interpreter:
        needs, cache = self.series.settings.needs(self.validation), self.context.cache
        needs = needs.with_packages(self.where.overrides.packages)
        if needs.environment == "as-is" and self.where.overrides.packages:
            needs = replace(needs, environment=None)
        needs = replace(needs, environment="as-is") if self.where.as_is else needs
        python = environments.prepare(cache, interpreters.inspect(self.where.python), needs)
        if self.validation.program == "pytest" and "pytest" not in python.installed:
            # In a layer of its own, since the series' requirements may go without dependencies.
            more = replace(needs, requirements=("pytest",), dependencies=None)
            return environments.prepare(cache, python, more)
        return python

    def _show(self, staged: Staged, report: Report) -> None:
        if isinstance(report, Progress):
            self.context.show_ranks(report.ranks)
        elif news := news_of(staged, report):
            self.context.show_ranks(())
            self.context.say(news)


def _with_devices(run: Run, given: list[devices.Accelerator]) -> Run:
    driver = {"driver": given[0].driver} if given and given[0].driver else {}
    return replace(
        run,
        hardware=replace(run.hardware, accelerators=tuple(each.model for each in given)),
        versions={**run.versions, **driver},
    )
