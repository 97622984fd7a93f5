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
from upstreamer.adapters.launch.reports import Cold, HostReport, Progress, Report, Starting
from upstreamer.adapters.launch.sides import unusable
from upstreamer.adapters.launch.tokens import without_tokens
from upstreamer.adapters.store.evidence import EvidenceStore, new_run_id
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.harness import devices
from upstreamer.harness.protocol import ABSENT
from upstreamer.harness.seeds import FAMILY
from upstreamer.model import overrides
from upstreamer.model.environment import Needs
from upstreamer.model.errors import ConflictError
from upstreamer.model.evidence import SIDES, Cause, Pair, Run
from upstreamer.model.overrides import Overrides
from upstreamer.model.series import FORMAT, Validation
from upstreamer.model.wording import counted
from upstreamer.ops import completing, trees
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
        """A run that is stored `elsewhere` is no evidence."""
        started, given = datetime.now(UTC), self.where.overrides
        run = Run(
            format=FORMAT,
            id=new_run_id(started),
            series=self.series.name,
            validation=self.validation.name,
            started=started,
            finished=started,
            inputs=inputs_of(self.context.workspace, self.series, self.validation),
            hardware=hardware.describe(),
            versions={"upstreamer": __version__},
            overrides=given.stored(self.validation),
            deviations=tuple(given.deviations(self.validation)),
            checking=checking,
        )
        store = EvidenceStore(self.context.workspace, self.series.name)
        with store.recording(run.id, elsewhere) as folder:
            run = replace(self._perform(run, self._plan(), folder), finished=datetime.now(UTC))
            store.write(folder, run)
        return run

    def _plan(self) -> Plan:
        given = self.where.overrides
        validation = overrides.applied(self.validation, given.changes(self.validation))
        # A chosen seed replays its pair alone, unless more are asked for.
        first = secrets.randbelow(1 << 26) * FAMILY if given.seed is None else given.seed
        count = given.repeat or (validation.repeat if given.seed is None else 1)
        devices = hardware.accelerators(validation.device, validation.env)[: validation.ranks]
        launcher = given.launcher or validation.usual_launcher
        return Plan(validation, launcher, range(first, first + count), devices)

    def _perform(self, run: Run, plan: Plan, logs: Path) -> Run:
        workspace, cache, series = self.context.workspace, self.context.cache, self.series
        validation = plan.validation
        device, ranks = validation.device, validation.ranks
        if device != "cpu" and len(plan.devices) < ranks:
            return replace(run, skipped=devices.why_too_few(device, ranks, validation.env))
        try:
            tree_ids = self.sides() if self.sides else self._own_sides()
        except ConflictError as error:
            side = unusable("setup", error.message)
            return replace(run, pairs=(Pair(side, side),))

        python = self._interpreter()
        with files.scratch(cache.scratch) as folder:
            repository = self.built.repository
            prepared = prepare(workspace, cache, series, plan, repository, tree_ids, folder)
            try:
                notes = self._complete(validation, prepared, python)
            except BuildError as error:
                side = unusable("build", str(error))
                return replace(run, pairs=(Pair(side, side),))
            named = digests(workspace, prepared.job["named"])
            collector = Collector(prepared, validation, logs, lambda each: self._show(plan, each))
            collector.files.update({**run.inputs.files, **named}.items())
            try:
                failure = local.launch(prepared.job, python, collector.add)
            finally:
                self.context.show_ranks(())
        run = self._with_host(run, plan, python, collector.host)
        if run.skipped:
            return run
        run = replace(
            run,
            command=command_line(prepared.job, python),
            places=places(prepared.job, python, cache),
            launcher="torchrun" if collector.cold else plan.launcher,
            backends=tuple(sorted(collector.backends)),
            notes=(*notes, *_notes(validation, collector)),
        )
        return self._with_pairs(run, collector.pairs(failure), collector.files)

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

    def _show(self, plan: Plan, report: Report) -> None:
        about = f"{self.series.name}: {self.validation.name}"
        if isinstance(report, Progress):
            self.context.show_ranks(report.ranks)
        elif isinstance(report, Starting):
            self.context.show_ranks(())
            pair = f" ({report.pair + 1} of {len(plan.seeds)})" if plan.seeds[1:] else ""
            ranks = counted(plan.validation.ranks, "rank")
            self.context.say(f"{about}: {report.side}, on {ranks}{pair}")
        elif isinstance(report, Cold):
            self.context.show_ranks(())
            self.context.say(f"{about}: starting again with torchrun, since {report.why}")

    def _with_host(self, run: Run, plan: Plan, python: Interpreter, host: HostReport | None) -> Run:
        needs = self.series.settings.needs(self.validation)
        names = [*needs.distributions, *["pytest"] * (self.validation.program == "pytest")]
        versions = {name: python.installed[name] for name in names if name in python.installed}
        if plan.devices and plan.devices[0].driver:
            versions["driver"] = plan.devices[0].driver
        models = [each.model for each in plan.devices]
        if host and plan.validation.device == "cuda":
            models = host.accelerators  # what torch can use decides, not what the driver lists
            if len(models) < (needed := plan.validation.ranks):
                finder = f"torch {host.versions['torch']} can use"
                run = replace(run, skipped=devices.shortage("cuda", needed, len(models), finder))
        return replace(
            run,
            hardware=replace(run.hardware, accelerators=tuple(models)),
            versions={**run.versions, **versions, **(host.versions if host else {})},
            deviations=(*run.deviations, *needs.deviations(python.installed)),
        )

    def _with_pairs(self, run: Run, pairs: list[Pair], seen: set[tuple[str, str]]) -> Run:
        """Every rank hashed the script and helpers as it ran them. All must have run the same."""
        now = digests(self.context.workspace, dict(seen))
        if edited := sorted(path for path, digest in seen if now.get(path, ABSENT) != digest):
            cause = Cause("changed", (), f"{edited[0]} changed during the run")
            pairs = [
                replace(
                    pair,
                    before=replace(pair.before, status="error", cause=cause),
                    after=replace(pair.after, status="error", cause=cause),
                )
                for pair in pairs
            ]
        inputs = replace(run.inputs, files=dict(sorted({**dict(seen), **now}.items())))
        return replace(run, inputs=inputs, pairs=tuple(pairs))


def _notes(validation: Validation, collector: Collector) -> list[str]:
    notes = []
    if collector.cold:
        notes.append(f"the ranks were not forked, since {collector.cold}")
    if validation.program == "command" and not collector.saw_the_tree:
        notes.append(
            "the command ran in each side's tree, but no Python code of that was seen to run"
        )
    if withheld := sorted({*validation.env} - {*without_tokens(validation.env)}):
        notes.append(f"{', '.join(withheld)} was withheld, as forge tokens always are")
    return notes
