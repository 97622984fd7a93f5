"""Rebase series one after another, each after the one that it is stacked on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from msgspec import structs

from upstreamer.adapters.git import unshipped
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store import rebases
from upstreamer.adapters.store.series import StoredSeries, load_series, load_settings
from upstreamer.model.errors import InputError, NotProvenError, UpstreamerError
from upstreamer.model.pin import Pin
from upstreamer.model.rebase import Report
from upstreamer.model.series import Series
from upstreamer.ops import pins, stacks
from upstreamer.ops.apply import refuse_during_rebase, refuse_unexported
from upstreamer.ops.context import Context
from upstreamer.ops.rebase import finish, stopped
from upstreamer.ops.rebase.destination import Destination, open_destination
from upstreamer.ops.rebase.plan import Plan, Planner
from upstreamer.ops.rebase.prove import Proof, Prover
from upstreamer.ops.record import Where
from upstreamer.ops.standing import basis_of


@contextmanager
def rebasing(
    context: Context, onto: str | Pin, *, check: bool = False, where: Where | None = None
) -> Iterator["Rebase"]:
    """With `where`, the validations run at the destination."""
    with context.working(), ExitStack() as stack:
        yield Rebase(context, onto, check, stack, Prover(context, where) if where else None)


def in_order(context: Context, names: Sequence[str]) -> list[str]:
    """The series and those below them, parents first."""

    def is_needed(name: str) -> bool:
        with suppress(InputError):
            return name in names or not _retired_by_hand(load_settings(context.workspace, name))
        return True

    return list(filter(is_needed, stacks.parents_first(context, names)))


def in_progress(context: Context) -> list[str]:
    names = context.workspace.series_names()
    return [
        name for name in names if Checkout(context.workspace.checkouts / name).rebase_file.exists()
    ]


class Rebase:
    def __init__(
        self,
        context: Context,
        onto: str | Pin,
        check: bool,
        stack: ExitStack,
        prover: Prover | None,
    ) -> None:
        self._prover = prover
        self._context = context
        self._onto = onto
        self._check = check
        self._stack = stack
        self._destinations: dict[str, Destination | UpstreamerError] = {}
        self._landed: set[str] = set()
        self._tips: dict[str, str | None] = {}  # the new tree of each series that went through
        self._blockers: dict[str, str] = {}

    def rebase(self, name: str) -> Report:
        if self._check:  # it changes no series, so it need not wait for any
            series = load_series(self._context.workspace, name)
            planner = Planner(self._destination(series), series)
            plan, parent = self._plan(planner)
            proof = self._try_out(planner, plan, parent)
            workspace = self._context.workspace
            basis = proof and basis_of(workspace, series, proof.files)
            said = (proof.finding, proof.reason, basis) if proof else ()
            rebases.record_check(workspace, series, plan.report, *said)
            return plan.report
        with self._context.editing(name) as series:
            checkout = Checkout(self._context.workspace.checkouts / name)
            refuse_during_rebase(checkout, name)
            planner = Planner(self._destination(series), series)
            refuse_unexported(checkout, name, planner.built, "and rebase then")
            plan, parent = self._plan(planner)
            self._tips.pop(name, None)  # until it is stored
            if plan.onto:
                checkout.require_room(planner.to.repository, plan.onto, *plan.trees)
            report = self._carry_out(planner, plan, parent)
        if report.blocked_by:
            stopped.add_waiting(self._context, report.blocked_by, name)
        return report

    def proof(self, name: str) -> Proof | None:
        return self._prover.proofs.get(name) if self._prover else None

    def _try_out(self, planner: Planner, plan: Plan, parent: str | None) -> Proof | None:
        if self._prover is None:
            return None
        if plan.report.outcome in ("conflict", "landed"):
            return self._prover.unmerged(planner)
        new, built, _ = finish.rebased(planner, parent, _result(planner, plan))
        planner.to.planned[new.name] = new
        return self._prover.merged(planner, new, built)

    def resume(self, name: str) -> Report:
        with self._context.editing(name) as series:
            planner = Planner(self._destination(series), series)
            report = stopped.InCheckout(planner, self._prover).resume(
                stopped.pending_of(self._context, name)
            )
            self._note_stored(planner, report)
        return report

    def _destination(self, series: StoredSeries) -> Destination:
        """Resolved once for an upstream, so that all its series go to the same state."""
        name = series.upstream_name
        if name not in self._destinations:
            try:
                opened = open_destination(self._context, name, self._resolve(series))
                self._destinations[name] = self._stack.enter_context(opened)
            except UpstreamerError as error:
                self._destinations[name] = error
        if isinstance(found := self._destinations[name], UpstreamerError):
            raise found
        return found

    def _resolve(self, series: StoredSeries) -> Pin:
        if isinstance(self._onto, Pin):
            return self._onto
        return pins.destination(self._context, series.upstream_name, series.upstream, self._onto)

    def _plan(self, planner: Planner) -> tuple[Plan, str | None]:
        """The plan, and the series that this one is stacked on at the destination."""
        name, parent = planner.series.name, planner.series.parent
        while parent:
            settings = load_settings(self._context.workspace, parent)
            if parent not in self._landed and not _retired_by_hand(settings):
                break
            parent = settings.parent(planner.to.name)
        onto = self._tips.get(parent) if parent else planner.to.tree
        plan = planner.plan(onto)
        if plan.report.outcome == "landed":
            self._landed.add(name)
        elif parent and onto is None:
            blocker = self._blockers[name] = self._blockers.get(parent, parent)
            plan = replace(plan, report=structs.replace(plan.report, blocked_by=blocker))
        elif plan.report.outcome != "conflict":
            self._tips[name] = plan.tip
        return plan, parent

    def _carry_out(self, planner: Planner, plan: Plan, parent: str | None) -> Report:
        series, report = planner.series, plan.report
        if report.outcome == "landed":
            finish.mark_landed(self._context, series, report.landed_in)
            self._try_out(planner, plan, parent)
        if plan.onto is None or plan.tip is None:
            return report
        if report.outcome == "conflict":
            report = stopped.InCheckout(planner, self._prover).begin(plan, parent)
        else:
            try:
                report = finish.store(planner, parent, _result(planner, plan), report, self._prover)
            except NotProvenError as error:
                report = structs.replace(report, notes=(*report.notes, error.message))
        self._note_stored(planner, report)
        return report

    def _note_stored(self, planner: Planner, report: Report) -> None:
        proof = self.proof(planner.series.name)
        if report.outcome != "conflict" and (proof is None or proof.result == "proven"):
            stored = load_series(self._context.workspace, planner.series.name)
            self._tips[stored.name] = planner.to.objects.tree_of(planner.to.build(stored).tip)


def _result(planner: Planner, plan: Plan) -> finish.Result:
    """Of a plan in which every patch has merged."""
    series, onto = planner.series, str(plan.onto)
    patches = [
        replace(
            series.patches[planner.names[at]],
            diff=unshipped.whole_diff(planner.to.repository, old, new, series.context),
        )
        for at, old, new in zip(plan.kept, (onto, *plan.trees), plan.trees, strict=False)
    ]
    return finish.Result(patches, onto, str(plan.tip))


def _retired_by_hand(settings: Series) -> bool:
    """The user says that it landed, though no search can confirm it."""
    return settings.state == "landed" and settings.landed_in is None
