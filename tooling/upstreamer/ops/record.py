"""Run one validation, before and after, and store what happened."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from upstreamer import __version__
from upstreamer.adapters import environments, hardware, interpreters
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch import local
from upstreamer.adapters.launch.job import Prepared, places, prepare
from upstreamer.adapters.launch.sides import Observed, read_side, unusable
from upstreamer.adapters.store.evidence import EvidenceStore, new_run_id
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.harness.protocol import ABSENT
from upstreamer.model.errors import ConflictError
from upstreamer.model.evidence import Cause, Pair, Run
from upstreamer.model.series import FORMAT, Validation
from upstreamer.ops import trees
from upstreamer.ops.context import Context
from upstreamer.ops.standing import digests, inputs_of


@dataclass(frozen=True)
class Where:
    """The user's choice of interpreter."""

    python: str | None = None
    as_is: bool = False


@dataclass(frozen=True)
class Recorder:
    context: Context
    series: StoredSeries
    built: trees.Built
    validation: Validation
    where: Where

    def record(self) -> Run:
        started = datetime.now(UTC)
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
        )
        store = EvidenceStore(self.context.workspace, self.series.name)
        with store.recording(run.id) as folder:
            run = replace(self._perform(run, folder), finished=datetime.now(UTC))
            store.write(folder, run)
        return run

    def _perform(self, run: Run, logs: Path) -> Run:
        workspace, cache = self.context.workspace, self.context.cache
        series, validation = self.series, self.validation
        device, ranks = validation.device, validation.ranks
        devices = hardware.accelerators(device, validation.env)
        if device != "cpu" and len(devices) < ranks:
            return replace(run, skipped=hardware.shortage(device, ranks, len(devices)))
        try:
            tree_ids = trees.side_trees(series, self.built, validation)
        except ConflictError as error:
            side = unusable("setup", error.message)
            return replace(run, pairs=(Pair(side, side),))

        needs = series.settings.needs(validation)
        used = replace(needs, environment="as-is") if self.where.as_is else needs
        python = environments.prepare(cache, interpreters.inspect(self.where.python), used)
        run = replace(
            run,
            hardware=replace(run.hardware, accelerators=tuple(devices[:ranks])),
            deviations=needs.deviations(python.installed),
        )
        with files.scratch(cache.scratch) as folder:
            repository = self.built.repository
            prepared = prepare(workspace, cache, series, validation, repository, tree_ids, folder)
            launched = local.launch(prepared.job, python, folder, self._announce)
            run = self._with_host(run, launched.host)
            return run if run.skipped else self._with_sides(run, prepared, launched, python, logs)

    def _announce(self, side: str) -> None:
        ranks = f"{self.validation.ranks} rank{'s' * (self.validation.ranks > 1)}"
        self.context.say(f"{self.series.name}: {self.validation.name}: {side}, on {ranks}")

    def _with_host(self, run: Run, host: local.HostReport | None) -> Run:
        if host is None:
            return run
        run = replace(run, versions={**run.versions, **host.versions})
        if self.validation.device != "cuda":
            return run
        # What torch can use decides, not what the driver lists.
        run = replace(run, hardware=replace(run.hardware, accelerators=tuple(host.accelerators)))
        needed, usable = self.validation.ranks, len(host.accelerators)
        if usable < needed:
            finder = f"torch {host.versions['torch']} can use"
            return replace(run, skipped=hardware.shortage("cuda", needed, usable, finder))
        return run

    def _with_sides(
        self,
        run: Run,
        prepared: Prepared,
        launched: local.Launched,
        python: Interpreter,
        logs: Path,
    ) -> Run:
        job = prepared.job
        observed = {side["name"]: Observed(job, side) for side in job["sides"]}
        sides = [
            read_side(launched.sides[name], observed[name], tree, prepared.absent[name], logs)
            if name in launched.sides
            else unusable("launch", str(launched.failure), tree)
            for name, tree in prepared.trees.items()
        ]
        # Every rank hashed the script and helpers as it ran them. All must have run the same.
        seen = set(run.inputs.files.items())
        seen.update(*(each.workspace_files() for each in observed.values()))
        now = digests(self.context.workspace, dict(seen))
        if edited := sorted(path for path, digest in seen if now.get(path, ABSENT) != digest):
            cause = Cause("changed", (), f"{edited[0]} changed during the run")
            sides = [replace(side, status="error", cause=cause) for side in sides]
        return replace(
            run,
            inputs=replace(run.inputs, files=dict(sorted({**dict(seen), **now}.items()))),
            pairs=(Pair(*sides),),
            command=(python.executable, "-u", job["script"], *job["args"]),
            backends=tuple(
                sorted({name for each in observed.values() for name in each.backends()})
            ),
            places=places(job, python, self.context.cache),
        )
