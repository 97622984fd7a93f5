"""Run one validation, before and after, and store what happened."""

import os
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from upstreamer import __version__
from upstreamer.adapters import environments, hardware, interpreters
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch import local
from upstreamer.adapters.launch.sides import Observed, read_side, unusable
from upstreamer.adapters.store.evidence import EvidenceStore, new_run_id
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.harness.protocol import BOOT, Job, SideJob
from upstreamer.model import packages
from upstreamer.model.environment import Needs
from upstreamer.model.errors import ConflictError
from upstreamer.model.evidence import SIDES, Cause, Pair, Run, Side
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
            run = structs.replace(self._perform(run, folder), finished=datetime.now(UTC))
            store.write(folder, run)
        return run

    def _perform(self, run: Run, logs: Path) -> Run:
        device, ranks = self.validation.device, self.validation.ranks
        devices = hardware.accelerators(device, self.validation.env)
        if device != "cpu" and len(devices) < ranks:
            return structs.replace(run, skipped=hardware.shortage(device, ranks, len(devices)))
        try:
            tree_ids = trees.side_trees(self.series, self.built, self.validation)
        except ConflictError as error:
            side = unusable("setup", error.message)
            return structs.replace(run, pairs=(Pair(side, side),))

        needs = self.series.settings.needs(self.validation)
        used = structs.replace(needs, environment="as-is") if self.where.as_is else needs
        chosen = interpreters.inspect(self.where.python)
        python = environments.prepare(self.context.cache, chosen, used)
        run = structs.replace(
            run,
            hardware=hardware.describe(tuple(devices[:ranks])),
            deviations=_deviations(needs, python) if used.environment == "as-is" else (),
        )
        with files.scratch(self.context.cache.scratch) as scratch:
            return self._launch(run, python, needs, tree_ids, scratch, logs)

    def _launch(
        self,
        run: Run,
        python: Interpreter,
        needs: Needs,
        tree_ids: tuple[str, str],
        scratch: Path,
        logs: Path,
    ) -> Run:
        offered, watched = self._packages(self.built.repository, tree_ids)
        job = self._job(scratch, needs, watched)
        for side, tree in zip(job["sides"], tree_ids, strict=True):
            self.built.repository.unpack(tree, Path(side["tree"]))
        launched = local.launch(job, python, scratch, self._announce)
        if launched.host:
            run = structs.replace(run, versions={**run.versions, **launched.host.versions})
            if job["device"] == "cuda":
                # What torch can use decides, not what the driver lists.
                usable = tuple(launched.host.accelerators)
                run = structs.replace(run, hardware=hardware.describe(usable))
                if len(usable) < job["ranks"]:
                    finder = f"torch {run.versions['torch']} can use"
                    reason = hardware.shortage("cuda", job["ranks"], len(usable), finder)
                    return structs.replace(run, skipped=reason)

        observed = [Observed(job, side) for side in job["sides"]]
        sides = [
            read_side(report, each, tree, (offered[0] | offered[1]) - own, logs)
            if (report := launched.sides.get(each.side["name"]))
            else unusable("launch", str(launched.failure), tree)
            for each, tree, own in zip(observed, tree_ids, offered, strict=True)
        ]
        seen = set(run.inputs.files.items()).union(*(each.workspace_files() for each in observed))
        now = digests(self.context.workspace, dict(seen))
        if edited := sorted(path for path, digest in seen if now.get(path) != digest):
            sides = [_spoiled(side, f"{edited[0]} changed during the run") for side in sides]
        backends = {name for each in observed for name in each.backends()}
        return structs.replace(
            run,
            inputs=structs.replace(run.inputs, files=dict(sorted({**dict(seen), **now}.items()))),
            pairs=(Pair(*sides),),
            command=(python.executable, "-u", job["script"], *job["args"]),
            backends=tuple(sorted(backends)),
            places=self._places(job, python),
        )

    def _announce(self, side: str) -> None:
        ranks = f"{self.validation.ranks} rank{'s' * (self.validation.ranks > 1)}"
        self.context.say(f"{self.series.name}: {self.validation.name}: {side}, on {ranks}")

    def _packages(
        self, repository: Repository, tree_ids: tuple[str, str]
    ) -> tuple[list[set[str]], list[str]]:
        """What each tree offers for import, and the names that must not come from elsewhere."""
        upstream = self.series.upstream
        listings = [repository.entries(tree) for tree in tree_ids]
        offered = [packages.importable(listing, upstream.import_path) for listing in listings]
        touched = [path for patch in self.series.patches.values() for path in patch.diff.paths]
        patched = packages.patched({*listings[0], *listings[1]}, upstream.import_path, touched)
        return offered, sorted(upstream.packages or patched.union(*offered))

    def _job(self, scratch: Path, needs: Needs, watched: list[str]) -> Job:
        validation, workspace = self.validation, self.context.workspace
        sides = [
            SideJob(
                name=name,
                folder=str(scratch / name),
                tree=str(scratch / name / "tree"),
                import_path=[
                    str(scratch / name / "tree" / root) for root in self.series.upstream.import_path
                ],
            )
            for name in SIDES
        ]
        # Hiding the GPUs makes sure that what is recorded as a CPU run is one.
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if validation.device == "cpu" else {}
        return Job(
            script=str(workspace.root / validation.script_path),
            args=list(validation.args),
            env={**validation.env, **hidden},
            ranks=validation.ranks,
            device=validation.device,
            timeout=validation.timeout,
            stall=validation.stall,
            packages=watched,
            workspace=str(workspace.root),
            not_helpers=[
                str(workspace.state),
                str(self.context.cache.root),
                _package_folder(),
                tempfile.gettempdir(),
            ],
            distributions=[
                canonicalize_name(Requirement(each).name) for each in needs.requirements or ()
            ],
            sides=sides,
        )

    def _places(self, job: Job, python: Interpreter) -> dict[str, str]:
        return {
            os.path.expanduser("~"): "~",
            python.prefix: "<environment>",
            python.base_prefix: "<python>",
            **dict.fromkeys(python.sites, "site-packages"),
            **{
                os.path.dirname(os.path.dirname(file)): "site-packages"
                for file in [python.torch_file]
                if file
            },
            str(self.context.cache.root): "<cache>",
            _package_folder(): "upstreamer",
            job["workspace"]: "",
            **{side["tree"]: "" for side in job["sides"]},
        }


def _package_folder() -> str:
    return str(Path(BOOT).parents[1])


def _spoiled(side: Side, message: str) -> Side:
    return structs.replace(side, status="error", cause=Cause("changed", (), message))


def _deviations(needs: Needs, python: Interpreter) -> tuple[str, ...]:
    """How an interpreter that is used as it is differs from what the series names."""
    found = []
    for requirement in map(Requirement, (needs.torch_requirement, *(needs.requirements or ()))):
        version = python.installed.get(canonicalize_name(requirement.name))
        if requirement.marker and not requirement.marker.evaluate():
            continue
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            has = f"{requirement.name} {version}" if version else f"no {requirement.name}"
            found.append(f"ran with {has}, where the series names {requirement}")
    return tuple(found)
