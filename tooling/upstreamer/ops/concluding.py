"""Completes a run from what the harness reported, on this machine or from a cluster."""

from msgspec.structs import replace

from upstreamer.adapters.launch.collector import Collector
from upstreamer.adapters.launch.reports import Cold, NodeReport, Report, Starting
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.harness import devices
from upstreamer.harness.protocol import ABSENT
from upstreamer.model.evidence import Cause, Pair, Run
from upstreamer.model.pending import Staged
from upstreamer.model.wording import counted
from upstreamer.ops.standing import digests


def news_of(staged: Staged, report: Report) -> str | None:
    run = staged.run
    about = f"{run.series}: {run.validation}"
    if isinstance(report, Starting):
        pair = f" ({report.pair + 1} of {len(staged.seeds)})" if staged.seeds[1:] else ""
        nodes = f" across {run.nodes} nodes" if run.nodes > 1 else ""
        return f"{about}: {report.side}, on {counted(staged.validation.ranks, 'rank')}{nodes}{pair}"
    if isinstance(report, Cold):
        return f"{about}: starting again with torchrun, since {report.why}"
    return None


def conclude(staged: Staged, collector: Collector, failure: Cause, workspace: Workspace) -> Run:
    """`workspace` is the one that the ranks ran in, and `failure` why a side has no report."""
    run = _with_host(_with_nodes(staged.run, collector.nodes), staged, collector)
    if run.skipped:
        return replace(run, command=(), launcher=None, notes=())
    notes = []
    if collector.cold:
        notes.append(f"the ranks were not forked, since {collector.cold}")
    if staged.validation.program == "command" and not collector.saw_the_tree:
        notes.append(
            "the command ran in each side's tree, but no Python code of that was seen to run"
        )
    run = replace(
        run,
        launcher="torchrun" if collector.cold else run.launcher,
        backends=tuple(sorted(collector.backends)),
        notes=(*run.notes, *notes),
    )
    pairs = collector.pairs(failure)
    if collector.host is None:  # no rank has run
        inputs = replace(run.inputs, files=staged.files)
        return replace(run, inputs=inputs, pairs=tuple(pairs))
    return _with_pairs(run, pairs, collector.files, workspace)


def _with_nodes(run: Run, nodes: list[NodeReport]) -> Run:
    if not nodes:
        return run
    every = [node.hardware for node in nodes]
    hardware = replace(
        every[0],
        cpu=" and ".join(dict.fromkeys(each.cpu for each in every)),
        cores=sum(each.cores for each in every),
        accelerators=tuple(model for each in every for model in each.accelerators),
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


def _with_host(run: Run, staged: Staged, collector: Collector) -> Run:
    if (host := collector.host) is None:
        return run
    if staged.validation.device == "cuda":
        models = tuple(host.accelerators)  # what torch can use decides, not what the driver lists
        run = replace(run, hardware=replace(run.hardware, accelerators=models))
        if len(models) < (needed := staged.validation.ranks):
            finder = f"torch {host.versions['torch']} can use"
            run = replace(run, skipped=devices.shortage("cuda", needed, len(models), finder))
    return replace(run, versions={**run.versions, **host.versions})


def _with_pairs(
    run: Run, pairs: list[Pair], seen: set[tuple[str, str]], workspace: Workspace
) -> Run:
    """Every rank hashed the script and helpers as it ran them. All must have run the same."""
    now = digests(workspace, dict(seen))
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
