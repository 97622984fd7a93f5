"""Rebase series one after another, each after the one that it is stacked on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from upstreamer.base.errors import Exit, InputError, NotProvenError, UpstreamerError
from upstreamer.editing import stacked_series
from upstreamer.editing.apply import refuse_during_rebase, refuse_unexported
from upstreamer.evidence import rebases
from upstreamer.evidence.current import basis_of
from upstreamer.evidence.rebase_report import RebaseCheck, RebaseReport, short, summary
from upstreamer.git.checkout import Checkout
from upstreamer.rebase import backport, finish, released, retiring, stopped
from upstreamer.rebase.destination import Destination, open_destination
from upstreamer.rebase.plan import Plan, Planner
from upstreamer.upstream import resolve, tracking
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series, load_settings
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Series

if TYPE_CHECKING:  # slow to load, and most rebases run no validation
    from upstreamer.rebase.recheck import Recheck, Rechecker
    from upstreamer.validate.runner import RunOptions


@contextmanager
def rebasing(
    context: Context,
    onto: str | RebaseReport | None,
    *,
    check: bool = False,
    options: "RunOptions | None" = None,
    reapply: bool = False,
) -> Iterator["Rebase"]:
    """`onto` is a revision, the report of a stopped rebase, or None for what each series tracks.

    With `options`, the validations run at the destination.
    """
    with context.working(), ExitStack() as stack:
        yield Rebase(context, onto, stack, options, check=check, reapply=reapply)


def in_order(context: Context, names: Sequence[str]) -> list[str]:
    """The series and those below them, parents first."""

    def is_needed(name: str) -> bool:
        with suppress(InputError):
            return name in names or not _retired_by_hand(load_settings(context.workspace, name))
        return True

    return list(filter(is_needed, stacked_series.parents_first(context, names)))


def watched(context: Context, names: Sequence[str]) -> list[str]:
    """The landed series that no release holds yet, of all upstreams or of the named ones."""

    def is_watched(name: str) -> bool:
        with suppress(InputError):
            settings = load_settings(context.workspace, name)
            return settings.state == "landed" and settings.released_in is None
        return False

    return [name for name in context.select(names, every_state=True) if is_watched(name)]


def to_move(context: Context, names: Sequence[str], only_watched: Sequence[str]) -> list[str]:
    """The series in order, without those whose landing was found and that `watch` looks after."""
    found = [name for name in only_watched if load_settings(context.workspace, name).landed_in]
    return in_order(context, [name for name in names if name not in found])


def in_progress(context: Context) -> list[str]:
    names = context.workspace.series_names()
    return [
        name for name in names if Checkout(context.workspace.checkouts / name).rebase_file.exists()
    ]


class Rebase:
    def __init__(
        self,
        context: Context,
        onto: str | RebaseReport | None,
        stack: ExitStack,
        options: "RunOptions | None",
        *,
        check: bool,
        reapply: bool,
    ) -> None:
        self._context = context
        self._onto = onto
        self._stack = stack
        self._check = check
        self._reapply = reapply
        self._options = options
        self._rechecker = _rechecker(context, options) if options else None
        self._last_look: Rechecker | None = None  # before a retirement without --validate
        self._destinations: dict[tuple[str, str], Destination | UpstreamerError] = {}
        self._goals: dict[str, Pin] = {}  # where each series is going
        self._decisions: dict[str, retiring.Decision] = {}  # on those that upstream has taken
        self._tips: dict[str, str | None] = {}  # the new tree of each series that went through
        self._blockers: dict[str, str] = {}
        self._lost: set[str] = set()  # landed, and gone with no commit that takes them back
        self._taken_back: set[str] = set()  # since they were last seen to have landed

    def watch(self, name: str) -> RebaseReport | None:
        """Rebase a series that is retired, if there is anything to say of it."""
        context = self._context
        series = load_series(context.workspace, name)
        if series.settings.state != "landed":
            return None
        if isinstance(self._onto, str) and tracking.followed_by(context, series):
            return None  # the nightly says nothing of another branch
        planner = Planner(self._destination(series), series)
        if planner.taken() or planner.was_taken_back:
            return self.rebase(name)
        if _retired_by_hand(series.settings):  # upstream has another fix, which no search can see
            return None
        # A nightly that is made from the default branch may not have caught up with it yet.
        if series.upstream.git and self._revision(series) == resolve.NIGHTLY:
            planner = Planner(self._destination(series, "git:HEAD"), series)
            if report := planner.taken():
                with context.editing(name):
                    return self._conclude_taken(planner, report)
        self._lost.add(name)
        return self.rebase(name)

    def rebase(self, name: str) -> RebaseReport:
        if self._check:  # it changes no series, so it need not wait for any
            series = load_series(self._context.workspace, name)
            planner = Planner(self._destination(series), series)
            plan, parent = self._plan(planner)
            if plan.report.landed_in:
                return self._conclude_taken(planner, plan.report)
            self._record(series, plan.report, self._try_out(planner, plan, parent))
            return plan.report
        with self._context.editing(name) as series:
            checkout = Checkout(self._context.workspace.checkouts / name)
            refuse_during_rebase(checkout, name)
            planner = Planner(self._destination(series), series)
            plan, parent = self._plan(planner)
            if series.settings.state != "landed" or not plan.report.landed_in:
                refuse_unexported(checkout, name, planner.built, "and rebase then")
            if plan.report.landed_in:
                return self._conclude_taken(planner, plan.report)
            if series.settings.state == "landed" and plan.report.taken_back_in:
                finish.mark_active(self._context, series)  # also if the merge stops
            self._tips.pop(name, None)  # until it is stored
            if plan.onto:
                checkout.require_room(planner.to.repository, plan.onto, *plan.trees)
            report = self._carry_out(planner, plan, parent)
        if report.blocked_by:
            stopped.add_waiting(self._context, report.blocked_by, name)
        return report

    def resume(self, name: str) -> RebaseReport:
        with self._context.editing(name) as series:
            to, pending = self._destination(series), stopped.pending_of(self._context, name)
            if original := pending.report.backport_of:
                source = load_series(self._context.workspace, original)
                planner = backport.planner_for(to, source, series)
            else:
                planner = Planner(to, series)
            report = stopped.InCheckout(planner, self._rechecker).resume(pending)
            self._note_stored(planner, report, by_hand=True)
        return report

    def proof(self, name: str) -> "Recheck | None":
        rechecker = self._rechecker or self._last_look
        return rechecker.proofs.get(name) if rechecker else None

    def is_taken_back(self, name: str) -> bool:
        """Whether it was known to have landed, and this command found that undone."""
        return name in self._taken_back

    def has_retired(self, name: str) -> bool:
        return not self._check and self._drops_out(name)

    def exit_codes(self, name: str, report: RebaseReport) -> list[Exit]:
        codes = [Exit.CONFLICT] if report.outcome == "conflict" else []
        if name in self._decisions:
            codes.append(self._decisions[name].exit_code)
        if self._rechecker and (proof := self.proof(name)):
            codes.append(proof.exit_code)
        return codes

    def _drops_out(self, name: str) -> bool:
        return name in self._decisions and self._decisions[name].retires

    def _try_out(self, planner: Planner, plan: Plan, parent: str | None) -> "Recheck | None":
        if self._rechecker is None:
            return None
        if plan.report.outcome == "conflict":
            return self._rechecker.unmerged(planner)
        new, built, _ = finish.rebased(planner, parent, finish.merged_patches(planner, plan))
        planner.to.planned[new.name] = new
        return self._rechecker.merged(planner, new, built)

    def _conclude_taken(self, planner: Planner, report: RebaseReport) -> RebaseReport:
        """The outcome is `landed` or `edited`. The pin and the patches stay in either case."""
        context, series = self._context, planner.series
        was_retired, rechecker = series.settings.state == "landed", self._rechecker
        is_due = report.outcome == "landed" and not was_retired and not self._check
        has_proof = any(validation.role == "proof" for validation in series.settings.validation)
        if rechecker is None and is_due and has_proof:
            rechecker = self._last_look = self._last_look or _rechecker(context)
        proof = rechecker.unmerged(planner) if rechecker else None
        earlier = rebases.last_check(context.workspace, series)
        decision = retiring.decide(
            series, report, proof, earlier, asked=self._rechecker is not None
        )
        self._decisions[series.name] = decision
        report = structs.replace(report, notes=(*report.notes, *decision.notes))
        if decision.retires:
            report = self._with_release(planner, report, earlier)
        self._record(series, report, proof)
        if self._check:
            return report
        if decision.retires and (report.outcome == "landed" or was_retired):
            finish.mark_landed(context, series, report, None)
        elif decision.retires and proof:
            finish.mark_landed(context, series, report, f"{summary(report)}; {proof.reason}")
        elif not decision.retires and was_retired and series.settings.landed_in:
            finish.mark_active(context, series)
            report = structs.replace(report, notes=(*report.notes, "it is active again"))
        return report

    def _with_release(
        self, planner: Planner, report: RebaseReport, earlier: RebaseCheck | None
    ) -> RebaseReport:
        series, options = planner.series, self._options
        if known := series.settings.released_in or (earlier and earlier.report.released_in):
            return structs.replace(report, released_in=known)

        def is_fixed(release: Planner) -> bool:
            if options is None:
                return False
            return _rechecker(self._context, options).unmerged(release).finding == "not-needed"

        try:
            release = released.first_release(planner.to, series, report, is_fixed)
        except UpstreamerError as error:  # the landing is worth reporting even so
            note = f"whether a release holds it is not known: {error.message}"
            return structs.replace(report, notes=(*report.notes, note))
        return structs.replace(report, released_in=release)

    def _record(self, series: StoredSeries, report: RebaseReport, proof: "Recheck | None") -> None:
        """For `status`. A finding stays until there is a new one, or another destination."""
        workspace = self._context.workspace
        earlier = rebases.last_check(workspace, series)
        finding: str | None = None
        reason, basis, failed_on = None, None, earlier.still_failed_on if earlier else None
        if earlier and earlier.report.onto.identity == report.onto.identity:
            finding, reason, basis = earlier.finding, earlier.reason, earlier.basis
        if proof and (self._rechecker or proof.fails or finding is None):
            finding, reason = proof.finding, proof.reason
            basis = basis_of(workspace, series, proof.files)
        if series.name in self._decisions:
            failed_on = self._decisions[series.name].still_failed_on
        asked = self._onto if isinstance(self._onto, str) else None
        rebases.record_check(workspace, series, report, finding, reason, basis, failed_on, asked)

    def _destination(self, series: StoredSeries, revision: str | None = None) -> Destination:
        """Resolved once, so that all series that follow one line go to the same state."""
        context, name = self._context, series.upstream_name
        revision = revision or self._revision(series)
        if (name, revision) not in self._destinations:
            try:
                opened = open_destination(context, name, self._resolve(series, revision))
                self._destinations[name, revision] = self._stack.enter_context(opened)
            except UpstreamerError as error:
                if self._onto is None and revision != resolve.NIGHTLY:
                    way = f"The series tracks {revision}: move it elsewhere with --onto."
                    error.hint = f"{error.hint or ''} {way}".strip()
                self._destinations[name, revision] = error
        if isinstance(destination := self._destinations[name, revision], UpstreamerError):
            raise destination
        self._goals[series.name] = destination.pin
        return destination

    def _revision(self, series: StoredSeries) -> str:
        if self._onto is None:
            return tracking.followed_by(self._context, series) or resolve.NIGHTLY
        return self._onto if isinstance(self._onto, str) else self._onto.onto.revision

    def _resolve(self, series: StoredSeries, revision: str) -> Pin:
        if isinstance(self._onto, RebaseReport):
            return self._onto.onto
        return resolve.destination(self._context, series.upstream_name, series.upstream, revision)

    def _tracks(self, planner: Planner, parent: str | None, *, moves: bool) -> str | None:
        """What the series follows after this command."""
        context, series = self._context, planner.series
        if isinstance(self._onto, RebaseReport):
            return self._onto.tracks
        if self._onto is None or not moves:
            return tracking.followed_by(context, series)
        if parent:  # which has just been moved; a stack stays together
            return tracking.followed_by(context, load_series(context.workspace, parent))
        return tracking.line_of(context, series, self._onto, planner.to.pin)

    def _plan(self, planner: Planner) -> tuple[Plan, str | None]:
        """The plan, and the series that this one is stacked on at the destination."""
        name, parent = planner.series.name, planner.series.parent
        while parent:
            if (goal := self._goals.get(parent)) and goal.identity != planner.to.pin.identity:
                raise InputError(
                    f"{name} tracks {planner.series.settings.tracks}, but {parent} below it goes "
                    f"to {goal.label}",
                    f"Move both to one place: `upstreamer rebase {name} --onto REV`.",
                )
            settings = load_settings(self._context.workspace, parent)
            if not self._drops_out(parent) and not _retired_by_hand(settings):
                break
            parent = settings.parent(planner.to.name)
        onto = self._tips.get(parent) if parent else planner.to.tree
        is_retired = planner.series.settings.state == "landed"
        with planner.to.memo.reading():
            plan = planner.plan(onto, reapply=self._reapply and not is_retired)
        moves = plan.onto is not None and not self._check
        report = structs.replace(plan.report, tracks=self._tracks(planner, parent, moves=moves))
        if name in self._lost:
            report = _as_lost(report, planner.series)
        if report.taken_back_in and (is_retired or self._last_check_saw_it_land(planner.series)):
            self._taken_back.add(name)
        if parent and onto is None and not report.landed_in:
            blocker = self._blockers[name] = self._blockers.get(parent, parent)
            report = structs.replace(report, blocked_by=blocker)
        elif report.outcome in ("clean", "partly-landed"):
            self._tips[name] = plan.tip
        return replace(plan, report=report), parent

    def _last_check_saw_it_land(self, series: StoredSeries) -> bool:
        """Checks retire nothing, so from one to the next only their record knows of a landing."""
        earlier = rebases.last_check(self._context.workspace, series) if self._check else None
        return bool(earlier and earlier.report.landed_in)

    def _carry_out(self, planner: Planner, plan: Plan, parent: str | None) -> RebaseReport:
        report = plan.report
        if plan.onto is None or plan.tip is None:
            return report
        if report.outcome == "conflict":
            report = stopped.InCheckout(planner, self._rechecker).begin(plan, parent)
        else:
            try:
                patches = finish.merged_patches(planner, plan)
                report = finish.store(planner, parent, patches, report, self._rechecker)
            except NotProvenError as error:
                report = structs.replace(report, notes=(*report.notes, error.message))
                self._record(planner.series, plan.report, self.proof(planner.series.name))
        self._note_stored(planner, report, by_hand=plan.report.outcome == "conflict")
        return report

    def _note_stored(self, planner: Planner, report: RebaseReport, *, by_hand: bool) -> None:
        proof = self.proof(planner.series.name)
        if report.outcome != "conflict" and (proof is None or proof.result == "proven"):
            stored = load_series(self._context.workspace, planner.series.name)
            self._tips[stored.name] = planner.to.repository.tree_of(planner.to.build(stored).tip)
            if not report.backport_of:
                backport.keep_links(self._context, planner.series, stored, by_hand=by_hand)


def _rechecker(context: Context, options: "RunOptions | None" = None) -> "Rechecker":
    from upstreamer.rebase.recheck import Rechecker
    from upstreamer.validate.runner import RunOptions

    return Rechecker(context, options or RunOptions())


def _as_lost(report: RebaseReport, series: StoredSeries) -> RebaseReport:
    note = (
        f"it had landed in {short(str(series.settings.landed_in))}, but {report.onto.label} lacks "
        "it: upstream rewrote its history, or took it only on another branch"
    )
    return structs.replace(report, taken_back_in=report.onto.revision, notes=(*report.notes, note))


def _retired_by_hand(settings: Series) -> bool:
    """The user says that it landed, though no search can confirm it."""
    return settings.state == "landed" and settings.landed_in is None
