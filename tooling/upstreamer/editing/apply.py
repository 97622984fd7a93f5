"""Give the user a git checkout with one commit per patch."""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import InputError, UnexportedError
from upstreamer.git.checkout import Checkout
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context


@dataclass(frozen=True)
class Applied:
    checkout: Path
    head: str
    patches: int
    notes: list[str]


def apply(context: Context, name: str, *, set_aside: bool = False) -> Applied:
    with context.editing(name) as series:
        checkout = Checkout(context.workspace.checkouts / name)
        built = trees.build(context, series)
        notes = trees.notes(series, built)
        if set_aside and checkout.exists:
            require_committed(checkout, name)
            notes += [f"your commits are on the branch {branch}" for branch in checkout.set_aside()]
        else:
            refuse_unexported(checkout, name, built, "or keep them on a branch with --set-aside")
        show(checkout, built)
    return Applied(checkout.path, built.tip, len(built.commits), notes)


def show(checkout: Checkout, built: trees.SeriesCommits) -> None:
    """Make a checkout that holds no unexported work show these commits."""
    put = checkout.move_to if checkout.exists else checkout.create
    put(built.repository, built.pin, built.base, built.tip)


def refuse_unexported(
    checkout: Checkout, name: str, built: trees.SeriesCommits, alternative: str
) -> None:
    if checkout.exists and (work := checkout.unexported(built.repository, built.pin, built.tip)):
        refuse_during_rebase(checkout, name)
        raise UnexportedError(
            f"the checkout {checkout.path} has unexported changes: {'; '.join(work)}",
            f"Nothing was touched. Commit them and run `upstreamer export {name}`, {alternative}.",
        )


def require_committed(checkout: Checkout, name: str) -> None:
    if not checkout.exists:
        raise InputError(f"{name} has no checkout", f"Make one with `upstreamer apply {name}`.")
    refuse_during_rebase(checkout, name)
    if work := checkout.uncommitted():
        message = f"the checkout {checkout.path} has work that no commit holds: {'; '.join(work)}"
        raise UnexportedError(message, "Nothing was touched. Only commits count, so commit first.")


def refuse_during_rebase(checkout: Checkout, name: str) -> None:
    if checkout.rebase_file.exists():
        raise UnexportedError(
            f"a rebase of {name} has stopped in {checkout.path}, and is unexported",
            f"End it with `upstreamer rebase {name} --continue` or --abort.",
        )
