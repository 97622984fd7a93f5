"""Completes a run from what the harness reported, on this machine or from a cluster."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from upstreamer.evidence import cases
from upstreamer.evidence.current import digests
from upstreamer.evidence.jobs import StagedRun
from upstreamer.evidence.run import Cause, Pair, Run
from upstreamer.evidence.wording import counted
from upstreamer.git.ignored import ignored_paths
from upstreamer.harness.shared.devices import DEVICES, Hardware
from upstreamer.harness.shared.digests import ABSENT
from upstreamer.harness.shared.reports import ForkAbandoned, NodeReport, Report, Starting
from upstreamer.patches import deleted_tests
from upstreamer.validate.collector import Collector
from upstreamer.workspace.paths import Workspace


def news_of(staged: StagedRun, report: Report) -> str | None:
    run = staged.run
    about = f"{run.series}: {run.validation}"
    if isinstance(report, Starting):
        pair = f" ({report.pair + 1} of {len(staged.seeds)})" if staged.seeds[1:] else ""
        nodes = f" across {run.nodes} nodes" if run.nodes > 1 else ""
        return f"{about}: {report.side}, on {counted(staged.validation.ranks, 'rank')}{nodes}{pair}"
    if isinstance(report, ForkAbandoned):
        return f"{about}: starting again with torchrun, since {report.why}"
    return None


def conclude(
    staged: StagedRun, collector: Collector, failure: Cause, workspace: Workspace, original: Path
) -> Run:
    """`failure` is why a side has no report.

    `workspace` is the one that the ranks ran in: the user's own, at `original`, or a job's copy.
    """
    run = _with_host(_with_nodes(staged.run, collector.nodes), staged, collector)
    if run.skipped:
        return replace(run, command=(), launcher=None, notes=(), variables={})
    notes = []
    if collector.why_not_forked:
        notes.append(f"the ranks were not forked, since {collector.why_not_forked}")
    if staged.validation.program == "command" and not collector.saw_the_tree:
        notes.append(
            "the command ran in each side's tree, but no Python code of that was seen to run"
        )
    run = replace(
        run,
        launcher="torchrun" if collector.why_not_forked else run.launcher,
        backends=tuple(sorted(collector.backends)),
        notes=(*run.notes, *notes),
    )
    pairs = collector.pairs(failure)
    if collector.host is None:  # no rank has run
        inputs = replace(run.inputs, files=staged.files)
        return replace(run, inputs=inputs, pairs=tuple(pairs))
    run = _with_pairs(run, pairs, collector.files, workspace)
    lent = tuple(path for path in staged.lent_tests if path in collector.loaded["before"])
    ignored = ignored_paths(original, (path for path in run.inputs.files if run.inputs.files[path]))
    return replace(
        run,
        inputs=replace(run.inputs, ignored=tuple(sorted(ignored))),
        loaded=tuple(sorted({*run.loaded, *collector.loaded["after"]})),
        lent_tests=lent,
        deleted_tests=_deleted_tests(staged, pairs, lent),
    )


def _deleted_tests(staged: StagedRun, pairs: list[Pair], lent: tuple[str, ...]) -> tuple[str, ...]:
    """Those that ran before and are gone after; and those that neither side ran, for being lent."""
    files = staged.test_files
    gone = [test.name for test in cases.compare(pairs) if test.after is None]
    unseen = [f"{path}::{name}" for path in files if path in lent for name in files[path].removed]
    return (
        *(name for name in gone if deleted_tests.is_deleted(name, files)),
        *(name for name in unseen if name.rpartition("::")[2].startswith("test")),
    )


def _with_nodes(run: Run, nodes: list[NodeReport]) -> Run:
    if not nodes:
        return run
    machines = [node.hardware for node in nodes]
    hardware = Hardware(
        system=machines[0].system,
        cpu=" and ".join(dict.fromkeys(machine.cpu for machine in machines)),
        cores=sum(machine.cores for machine in machines),
        accelerators=tuple(model for machine in machines for model in machine.accelerators),
    )
    drivers = " and ".join(dict.fromkeys(node.driver for node in nodes if node.driver))
    places = {name: f"<node {n}>" for n, node in enumerate(nodes) for name in node.names}
    places.update({user: "<user>" for node in nodes for user in node.users})
    places.update({node.scratch: "<scratch>" for node in nodes})
    short = (f"{node.shortage} (node {n})" for n, node in enumerate(nodes) if node.shortage)
    return replace(
        run,
        hardware=hardware,
        versions={**run.versions, **({"driver": drivers} if drivers else {})},
        places={**run.places, **places},
        skipped=next(short, None),
    )


def _with_host(run: Run, staged: StagedRun, collector: Collector) -> Run:
    if (host := collector.host) is None:
        return run
    if (device := DEVICES[staged.validation.device]).torch_decides:
        models = tuple(host.accelerators)
        run = replace(run, hardware=dataclasses.replace(run.hardware, accelerators=models))
        if len(models) < (needed := staged.validation.ranks):
            finder = f"torch {host.versions['torch']} can use"
            run = replace(run, skipped=device.shortage(needed, len(models), finder))
    return replace(run, versions={**run.versions, **host.versions}, variables=host.variables)


def _with_pairs(
    run: Run, pairs: list[Pair], seen: set[tuple[str, str]], workspace: Workspace
) -> Run:
    """Each input was hashed as it was used. All ranks and sides must have had the same."""
    now = digests(workspace, dict(seen))
    if edited := sorted(path for path, digest in seen if now.get(path, ABSENT) != digest):
        cause = Cause("changed", (), f"{edited[0]} changed during the run")
        pairs = [
            replace(
                pair,
                before=replace(pair.before, status="error", cause=cause),
                after=replace(pair.after, status="error", cause=cause),
                control=None,
            )
            for pair in pairs
        ]
    inputs = replace(run.inputs, files=dict(sorted({**dict(seen), **now}.items())))
    return replace(run, inputs=inputs, pairs=tuple(pairs))
