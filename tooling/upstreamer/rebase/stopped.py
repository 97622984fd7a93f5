"""A rebase that needs the user: leaving its conflict in the checkout, going on, and giving up."""

from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from upstreamer.base.errors import ConflictError, InputError, NotProvenError, UnexportedError
from upstreamer.base.names import FORMAT
from upstreamer.editing import transaction
from upstreamer.editing.apply import show
from upstreamer.editing.export import storable
from upstreamer.evidence import rebases
from upstreamer.evidence.rebase_report import RebaseReport, Stop, StoppedRebase
from upstreamer.git.checkout import BRANCH, Checkout
from upstreamer.git.repository import SUBMODULE
from upstreamer.patches.patch import Patch
from upstreamer.rebase import finish
from upstreamer.rebase.plan import Plan, Planner
from upstreamer.rebase.replay import Replay
from upstreamer.rebase.resolutions import Resolutions
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.rewrite import Rewrite

if TYPE_CHECKING:  # slow to load, and most rebases run no validation
    from upstreamer.rebase.recheck import Rechecker


def pending_of(context: Context, name: str) -> StoppedRebase:
    checkout = Checkout(context.workspace.checkouts / name)
    if not checkout.rebase_file.exists():
        raise InputError(f"no rebase of {name} is in progress")
    return rebases.read_pending(checkout.rebase_file)


def add_waiting(context: Context, name: str, child: str) -> None:
    """Have `child` rebased once the rebase of `name` is through, if that has stopped."""
    checkout = Checkout(context.workspace.checkouts / name)
    with context.workspace.lock(name, context.say):
        if checkout.rebase_file.exists():
            pending = pending_of(context, name)
            waiting = tuple(dict.fromkeys((*pending.waiting, child)))
            rebases.write_pending(checkout.rebase_file, structs.replace(pending, waiting=waiting))


class InCheckout:
    def __init__(self, planner: Planner, rechecker: "Rechecker | None") -> None:
        self._planner, self._rechecker = planner, rechecker
        self._to, self._series = planner.to, planner.series
        workspace = self._to.context.workspace
        self._checkout = Checkout(workspace.checkouts / self._series.name)
        self._replay = Replay(self._checkout)
        self._resolutions = Resolutions(self._replay, self._to.context, self._series)
        self._again = f"Run `upstreamer rebase {self._series.name} --abort`, and rebase again."

    def begin(self, plan: Plan, parent: str | None) -> RebaseReport:
        planner, to = self._planner, self._to
        base = trees.build_on(to.repository, to.commit, finish.at_destination(planner, parent)).base
        if plan.onto and plan.onto != to.repository.tree_of(base):
            base = to.repository.commit_as_tool(plan.onto, base, "Files that it does not ship")
        show(self._checkout, planner.built)
        self._checkout.fetch(to.repository, base, planner.source.tip)
        self._checkout.mark_onto(base)
        outcome = "partly-landed" if plan.report.dropped else "clean"
        pending = StoppedRebase(
            format=FORMAT,
            fingerprint=self._series.fingerprint,
            report=structs.replace(plan.report, outcome=outcome, conflicts=()),
            parent=parent,
            original=planner.built.tip,
            base=base,
            picks={planner.source.commits[at]: planner.names[at] for at in plan.kept},
            validate=self._rechecker is not None,
        )
        self._save(pending, None)
        self._replay.start(base, pending.picks)
        return self._advance(pending)

    def resume(self, pending: StoppedRebase) -> RebaseReport:
        replay, stop = self._replay, pending.stop
        if pending.result == self._series.fingerprint:  # it was interrupted at the very end
            self._require_resolved()
            unchanged, built = Rewrite(self._series, self._series.patches), self._planner.built
            transaction.commit(self._to.context, unchanged, transaction.CommitsChange(built, built))
            self._checkout.rebase_file.unlink()
            return pending.report
        if pending.fingerprint != self._series.fingerprint:
            message = f"the files of {self._series.name} changed after its rebase began"
            raise UnexportedError(message, self._again)
        if stop is None:  # git may have lost a patch between taking it off its list and applying it
            raise UnexportedError("the rebase was interrupted while git was at work", self._again)
        self._require_resolved()
        if replay.in_progress:
            self._require_no_markers(pending, replay.index_tree())
        # Giving a patch up is a decision for the user each time.
        resolved = self._resolution(stop)
        if resolved and replay.repository.changed_paths(stop.head, resolved):
            self._resolutions.remember(stop, resolved)
        if replay.in_progress:
            self._save(pending, None)
            replay.resume()
        return self._advance(pending)

    def _advance(self, pending: StoppedRebase) -> RebaseReport:
        replay, stop = self._replay, pending.stop
        while replay.in_progress:
            stop = self._resolutions.observe()
            patch = pending.picks.get(stop.pick)
            if patch is None or (tree := self._resolutions.recall(stop)) is None:
                self._save(pending, stop)
                at = self._planner.names.index(patch or next(iter(pending.picks.values())))
                conflicts = self._planner.explain(at, tuple(replay.unmerged()))
                return structs.replace(pending.report, outcome="conflict", conflicts=conflicts)
            memory = self._to.context.workspace.label(self._resolutions.file(stop))
            note = f"{patch} conflicted, and was resolved as you did before, from {memory}"
            report = structs.replace(pending.report, notes=(*pending.report.notes, note))
            pending = structs.replace(pending, report=report)
            replay.take(tree)
            replay.resume()
        pending = structs.replace(pending, stop=stop or Stop(pending.base, pending.base, "", ""))
        self._save(pending, pending.stop)
        return self._finish(pending)

    def _finish(self, pending: StoppedRebase) -> RebaseReport:
        to, series, checkout = self._to, self._series, self._checkout
        head = self._replay.head
        old = checkout.git("rev-list", pending.original, f"^{pending.base}").text.split()
        if not checkout.repository.is_ancestor(pending.base, head) or head in old:
            raise UnexportedError(f"the checkout is no longer on {to.label}", self._again)
        checkout.head_to_export()  # refuses while the user only looks at an earlier commit
        self._require_no_markers(pending, head)
        commits = checkout.copy_commits(to.repository, pending.base, head)
        patches, notes = storable(trees.as_patches(to.repository, commits, series.context))
        if not patches:
            raise InputError(
                f"nothing is left of {series.name} on {to.label}",
                f"If upstream has the fix, run `upstreamer rebase {series.name} --abort` and "
                f"`upstreamer retire {series.name} --as landed` or --as superseded.",
            )
        picked = {name: series.patches[name] for name in pending.picks.values()}
        patches = [_with_whole_message(patch, list(picked.values())) for patch in patches]
        subjects = {patch.subject for patch in patches}
        gone = [name for name in picked if picked[name].subject not in subjects]
        # Git moves the branch once it has been through every patch.
        if gone and checkout.branch == checkout.applied:
            raise UnexportedError(
                f"git's rebase was ended early, and HEAD lacks {', '.join(gone)}",
                f"{self._again} To store HEAD as it is, run `git switch -C {BRANCH}` and continue.",
            )
        notes += [f"{name} is gone, or has a new subject" for name in gone]
        report = structs.replace(pending.report, notes=(*pending.report.notes, *notes))
        result = finish.RebasedPatches(patches, pending.base, head)
        stored = finish.at_destination(self._planner, pending.parent, patches).fingerprint
        self._save(structs.replace(pending, result=stored), pending.stop)
        try:
            report = finish.store(self._planner, pending.parent, result, report, self._rechecker)
        except NotProvenError as error:
            advice = "mend it in the checkout and --continue, or give up with --abort"
            return structs.replace(report, notes=(*report.notes, f"{error.message}: {advice}"))
        checkout.rebase_file.unlink()
        return report

    def _require_resolved(self) -> None:
        where = self._checkout.path
        if unmerged := list(self._replay.unmerged()):
            hint = "Resolve them, mark them with `git add` or `git rm`, and continue again."
            for path in self._replay.unmerged_submodules():
                choose = f"git update-index --cacheinfo {SUBMODULE},COMMIT,{path}"
                hint += f" Choose the submodule's commit with `{choose}`."
            raise ConflictError(f"still in conflict in {where}: {', '.join(unmerged)}", hint)
        work = self._replay.unstaged() if self._replay.in_progress else self._checkout.uncommitted()
        if work:
            raise UnexportedError(
                f"{where} has changes that the rebase would leave out: {', '.join(work)}",
                "Remove them or `git add` them; if git's own rebase has ended, commit them.",
            )

    def _require_no_markers(self, pending: StoppedRebase, tree: str) -> None:
        source = self._planner.source
        own = self._replay.with_markers(source.base, source.tip)
        if paths := [
            path for path in self._replay.with_markers(pending.base, tree) if path not in own
        ]:
            raise ConflictError(
                f"conflict markers are left in {', '.join(paths)}",
                "Remove them, run `git add`, and continue again.",
            )

    def _resolution(self, stop: Stop) -> str | None:
        """The tree that the user made of the last conflict, also if they went on with git."""
        replay = self._replay
        if replay.in_progress and replay.pick == stop.pick and replay.head == stop.head:
            return replay.index_tree()
        commits = self._checkout.git("rev-list", "--parents", "HEAD", f"^{stop.head}").text.split()
        if not stop.pick or commits[-1:] != [stop.head]:
            return None
        same = replay.repository.subject(commits[-2]) == replay.repository.subject(stop.pick)
        return commits[-2] if same and not replay.with_markers(stop.head, commits[-2]) else None

    def _save(self, pending: StoppedRebase, stop: Stop | None) -> None:
        rebases.write_pending(self._checkout.rebase_file, structs.replace(pending, stop=stop))


def abort(context: Context, name: str) -> list[str]:
    """Put the checkout back, and keep all that the user did since it stopped. Returns notes."""
    with context.working(), context.workspace.lock(name, context.say):
        pending, notes = pending_of(context, name), []
        checkout = Checkout(context.workspace.checkouts / name)
        replay, repository = Replay(checkout), checkout.repository
        head, now = replay.head, replay.work_tree()
        stop = pending.stop or Stop(head, head, "", "")
        left = stop.tree if head == stop.head else head
        edited = repository.changed_paths(left, now)
        staged = replay.staged_only(now)
        if edited or staged or not _is_ours(checkout, pending, head):
            saved = head
            for tree in filter(None, (staged, now if edited else None)):
                saved = repository.commit_as_tool(tree, saved, "Work from an aborted rebase")
            notes.append(
                f"your work on the conflict is on the branch {checkout.keep(saved, 'aborted')}"
            )
        branch = checkout.branch
        if branch and branch != head and not _is_ours(checkout, pending, branch):
            kept = checkout.keep(branch, "aborted")
            notes.append(f"your commits from the branch {BRANCH} are on the branch {kept}")
        back = checkout.applied or pending.original
        replay.go_back(back)
        # An edit to a file that the rebase did not touch belongs as well where it was.
        apart = set(edited) - set(repository.changed_paths(left, back))
        if apart:
            replay.restore(now, sorted(apart))
            notes.append(f"your changes to {', '.join(sorted(apart))} are still in the checkout")
        checkout.rebase_file.unlink()
    return notes


def _is_ours(checkout: Checkout, pending: StoppedRebase, commit: str) -> bool:
    """Whether it was there before the user took over."""
    stopped_at = pending.stop.head if pending.stop else "HEAD"
    tips = (stopped_at, pending.original, checkout.applied)
    return any(checkout.repository.is_ancestor(commit, tip) for tip in tips if tip)


def _with_whole_message(patch: Patch, originals: list[Patch]) -> Patch:
    """`git rebase --continue` strips the lines that start with '#', which are Markdown headings."""

    def words(message: str) -> list[str]:
        return " ".join(line for line in message.split("\n") if not line.startswith("#")).split()

    def headings(message: str) -> set[str]:
        return {line.rstrip() for line in message.split("\n") if line.startswith("#")}

    for original in originals:
        same = (original.date, words(original.message)) == (patch.date, words(patch.message))
        if same and headings(patch.message) <= headings(original.message):
            return replace(original, author=patch.author, email=patch.email, diff=patch.diff)
    return patch
