"""Remove old runs, without changing what any command would say.

Runs go by whole pools: undoing an edit makes a stale pool current again, and its green runs
without its red ones would pass for a fix.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from upstreamer.base.errors import IntegrityError
from upstreamer.evidence import rebases
from upstreamer.evidence.current import standings
from upstreamer.evidence.pools import possible_pools
from upstreamer.evidence.published import citations_of
from upstreamer.evidence.store import EvidenceStore, new_run_id
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series


@dataclass(frozen=True)
class Pruned:
    removed: list[str]
    kept: dict[str, str]  # with the reason
    notes: list[str]


def prune(
    context: Context, name: str, *, days: int, keep: int, dry_run: bool, not_cited: bool
) -> Pruned:
    workspace = context.workspace
    workspace.require_series(name)
    with workspace.in_use(context.say, alone=not dry_run):
        series, store = load_series(workspace, name), EvidenceStore(workspace, name)
        runs, citations = store.runs(), citations_of(workspace, name)
        every, check = standings(workspace, series, runs), rebases.last_check(workspace, series)
        doubt = None if not_cited else citations.doubt
        limit, onto = datetime.now(UTC) - timedelta(days), check and check.report.onto.identity
        reasons = {
            "cited": [run for run in runs if run.id in citations.runs],
            "current": [run for s in every if s.current for run in s.current.cited],
            "last-verdict": [run for s in every if s.judgement for run in s.judgement.cited],
            "last-check": [r for r in runs if r.checking and r.inputs.pin.identity == onto],
            "recent": [*(run for run in runs if run.finished > limit), *runs[::-1][:keep]],
            "maybe-cited": runs if doubt else [],
        }
        kept: dict[str, str] = {}
        for reason, chosen in reasons.items():
            for run in chosen:
                kept.setdefault(run.id, reason)
        for pool in possible_pools(runs):
            if any(run.id in kept for run in pool):
                kept.update({run.id: "pooled" for run in pool if run.id not in kept})
        if odd := {run.id for run in runs}.symmetric_difference(store.run_ids()):
            raise IntegrityError(f"the evidence of {name} is damaged: {min(odd)} was renamed")
        removed = [run.id for run in runs if run.id not in kept]
        # The logs of repeated skips, and of runs that git has taken away.
        unused = set(store.local_ids()) - {run.id for run in runs}
        old_logs = [run_id for run_id in unused if run_id < new_run_id(limit)]
        if (removed or old_logs) and not dry_run:
            store.remove([*removed, *old_logs])
    notes = []
    if "maybe-cited" in kept.values():
        notes.append(f"nothing is pruned, since {doubt}; if it cites none, add --not-cited")
    return Pruned(removed, {run.id: kept[run.id] for run in runs if run.id in kept}, notes)
