"""describe and publish."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import F, common_options
from upstreamer.cli.session import Session, printable, short_path
from upstreamer.model.errors import DeclinedError, UsageError

if TYPE_CHECKING:
    from upstreamer.ops.checks import Check
    from upstreamer.ops.publish.plan import Plan

_COLOURS = {"ok": "green", "warning": "yellow"}


def _leave_options(command: F) -> F:
    command = click.option(
        "--signoff", is_flag=True, help="Sign the commits off, as git's format.signOff does."
    )(command)
    return click.option(
        "--allow-unproven",
        is_flag=True,
        help="Accept a series whose proof could not run. Its body says so first.",
    )(command)


def _say_checks(checks: list["Check"]) -> None:
    for each in checks:
        status = click.style(f"{each.status:11}", fg=_COLOURS.get(each.status, "red"))
        detail = printable(each.detail).replace("\n", "\n" + " " * 26)
        click.echo(f"  {status}  {each.name:9}  {detail}", err=True)


@click.command()
@click.argument("series")
@click.option("--check", is_flag=True, help="Also check the proof, the upstream's rules and lint.")
@_leave_options
@common_options
@click.pass_obj
def describe(
    session: Session, series: str, check: bool, allow_unproven: bool, signoff: bool
) -> None:
    """Render the PR description from current evidence.

    Stale evidence is refused, with what changed.
    """
    from upstreamer.ops import checks
    from upstreamer.ops.describe import describe

    if (allow_unproven or signoff) and not check:
        raise UsageError("--allow-unproven and --signoff go with --check")
    context, leave = session.context(), checks.Leave(allow_unproven, signoff)

    def handle(name: str) -> None:
        made, found = (
            checks.describe_and_check(context, name, leave)
            if check
            else (describe(context, name), [])
        )
        fields = {"description": made.path, "title": made.title, "result": made.result}
        session.add_row(name, {**fields, **({"checks": [*map(asdict, found)]} if check else {})})
        session.say(f"{name}: {made.result}")
        _say_checks(found)
        session.show(short_path(made.path))
        if error := checks.refusal(found):
            raise error

    session.for_each([series.rstrip("/")], handle)


@click.command()
@click.argument("series")
@click.option("--yes", "-y", is_flag=True, help="Act without asking.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and stop.")
@click.option("--draft", is_flag=True, help="Open the pull request as a draft.")
@_leave_options
@click.option("--fork", metavar="OWNER/NAME", help="Push there. Default: your own fork.")
@click.option("--branch", metavar="NAME", help="The fork's branch. Default: upstreamer/NAME.")
@click.option("--base", metavar="BRANCH", help="The upstream's branch. Default: its default one.")
@click.option(
    "--supersede",
    metavar="COMMIT",
    help="Replace the branch although it is at this commit, which someone else pushed.",
)
@common_options
@click.pass_obj
def publish(
    session: Session,
    /,
    series: str,
    yes: bool,
    dry_run: bool,
    allow_unproven: bool,
    signoff: bool,
    **options: Any,
) -> None:
    """Push to your fork, and open or update the pull request.

    It runs the checks of `describe --check`, shows its plan, and asks. Running it again changes
    nothing, or finishes what a failure left undone.
    """
    from upstreamer.ops import checks
    from upstreamer.ops.publish.plan import Request, checking, plan
    from upstreamer.ops.publish.send import send

    if options["supersede"] is not None and len(options["supersede"]) < 7:
        raise UsageError("--supersede needs at least 7 digits of the commit's id")
    context, request = session.context(), Request(checks.Leave(allow_unproven, signoff), **options)

    def handle(name: str) -> None:
        with checking(context, name, request) as checked:
            fields = {"result": checked.draft.subject.result, "published": False}
            row = session.add_row(name, {**fields, "checks": [*map(asdict, checked.checks)]})
            session.say(f"{name}: {fields['result']}")
            _say_checks(checked.checks)
            if error := checks.refusal(checked.checks):
                raise error
            planned = plan(context, checked.draft, request)
            row.update(_plan_fields(planned))
            for line in _plan_lines(planned):
                session.say(line)
            if dry_run:
                return
            _confirm(planned, yes)
            sent = send(context, planned)
        pull, notes = sent.pull, [*planned.notes, *sent.notes]
        row.update(published=True, url=pull.html_url, number=pull.number, draft=pull.draft)
        row.update(head=sent.head, notes=notes)
        session.show(printable(pull.html_url))
        session.show_notes(sent.notes)

    session.for_each([series.rstrip("/")], handle)


def _plan_fields(plan: "Plan") -> dict[str, Any]:
    to = plan.target
    return {
        "actions": plan.actions,
        "title": plan.written.title,
        "body": plan.preview,
        "repository": plan.forge.upstream.full_name,
        "base": to.base,
        "fork": to.fork and to.fork.full_name,
        "branch": to.branch,
        "url": to.pull and to.pull.html_url,
        "number": to.pull and to.pull.number,
        "similar": [*map(asdict, plan.rivals)],
        "notes": plan.notes,
    }


def _plan_lines(plan: "Plan") -> list[str]:
    to, sender, upstream = plan.target, plan.sender, plan.forge.upstream.full_name
    lines = ["Open pull requests that name the same issue or symbols:"] * bool(plan.rivals)
    lines += [f"  {each.url}  {each.title}  ({', '.join(each.names)})" for each in plan.rivals]
    how = ", signed off" * sender.signs_off + ", signed" * sender.signs
    where = f"{to.fork.full_name if to.fork else 'that fork'}, branch {to.branch}"
    where += f", over {plan.found[:12]}" if plan.found else ""
    kind = "a draft pull request" if plan.request.draft else "a pull request"
    said = {
        "fork": [f"fork {upstream} as {plan.forge.login}"],
        "push": [
            f"push to {where}, as {sender.name} <{sender.email}>{how}:",
            *(f"  {each.patch.subject}{' (kept)' * bool(each.commit)}" for each in plan.steps),
        ],
        "open": [f"open {kind} to {upstream}, branch {to.base}: {plan.written.title}"],
        "update": [f"update {to.pull and to.pull.html_url}: {plan.written.title}"],
    }
    lines.append(f"Plan, on {plan.forge.address.host}:" if plan.actions else "Nothing to change.")
    lines += [f"  {line}" for action in plan.actions for line in said[action]]
    lines += [f"  with the body in {short_path(plan.preview)}"] * bool(plan.actions)
    return [*lines, *(f"note: {note}" for note in plan.notes)]


def _confirm(plan: "Plan", yes: bool) -> None:
    needs_person = plan.draft.conventions.needs_person and "open" in plan.actions
    if not plan.actions or (yes and not needs_person):
        return
    if sys.stdin is None or not sys.stdin.isatty():
        if needs_person:
            upstream = plan.draft.subject.series.upstream_name
            message = f"{upstream} takes pull requests only from a person, so --yes opens none"
            raise UsageError(message, "Nothing was sent. Read the body, and confirm in a terminal.")
        raise UsageError("there is no terminal to ask on", "Nothing was sent. Give --yes to act.")
    click.echo("Go ahead? [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DeclinedError("nothing was sent")
