import sys
from dataclasses import asdict
from typing import Any

import click

from upstreamer.base.errors import DeclinedError, UsageError
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.readiness import say_checks, waiver_options
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.publish import readiness
from upstreamer.publish.plan import PublishOptions, PublishPlan, checking, plan
from upstreamer.publish.send import send


@command
@one_series
@click.option("--yes", "-y", is_flag=True, help="Act without asking.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and stop.")
@click.option("--draft", is_flag=True, help="Open the pull request as a draft.")
@waiver_options
@click.option("--fork", metavar="OWNER/NAME", help="Push there. Default: your own fork.")
@click.option("--branch", metavar="NAME", help="The fork's branch. Default: upstreamer/NAME.")
@click.option("--base", metavar="BRANCH", help="The upstream's branch. Default: its default one.")
@click.option(
    "--supersede",
    metavar="COMMIT",
    help="Replace the branch although it is at this commit, which someone else pushed.",
)
def publish_command(
    session: Session,
    series: str,
    yes: bool,
    dry_run: bool,
    allow_unproven: bool,
    allow_secrets: bool,
    signoff: bool,
    **options: Any,
) -> None:
    """Push to your fork, and open or update the pull request.

    It runs the checks of `describe --check`, shows its plan, and asks. Running it again changes
    nothing, or finishes what a failure left undone.
    """
    if options["supersede"] is not None and len(options["supersede"]) < 7:
        raise UsageError("--supersede needs at least 7 digits of the commit's id")
    context = session.context
    request = PublishOptions(readiness.Waivers(allow_unproven, signoff, allow_secrets), **options)
    with session.errors_on_row(series), checking(context, series, request) as (description, checks):
        fields = {"result": description.variables.result, "published": False}
        row = session.add_row(series, {**fields, "checks": list(map(asdict, checks))})
        session.say(f"{series}: {description.variables.headline}")
        say_checks(checks)
        if error := readiness.refusal(checks):
            raise error
        planned = plan(context, description, request)
        row.update(_plan_fields(planned))
        for line in _plan_lines(planned):
            session.say(line)
        if dry_run:
            return
        _confirm(planned, yes)
        pull, head, notes = send(context, planned)
        row.update(published=True, url=pull.url, number=pull.number, draft=pull.is_draft)
        row.update(head=head, notes=[*planned.notes, *notes])
        session.show(printable(pull.url))
        session.show_notes(notes)


def _plan_fields(plan: PublishPlan) -> Fields:
    target = plan.target
    return {
        "actions": plan.actions,
        "title": plan.text.title,
        "body": plan.preview,
        "repository": plan.forge.upstream.name,
        "base": target.base,
        "fork": target.fork and target.fork.name,
        "branch": target.branch,
        "url": target.pull and target.pull.url,
        "number": target.pull and target.pull.number,
        "similar": list(map(asdict, plan.similar)),
        "notes": plan.notes,
    }


def _plan_lines(plan: PublishPlan) -> list[str]:
    lines = []
    if plan.similar:
        lines.append("Open pull requests that name the same issue or symbols:")
        lines += [f"  {pull.url}  {pull.title}  ({', '.join(pull.names)})" for pull in plan.similar]
    if plan.actions:
        lines.append(f"Plan, on {plan.forge.address.host}:")
        lines += [f"  {line}" for action in plan.actions for line in _action_lines(plan, action)]
        lines.append(f"  with the body in {short_path(plan.preview)}")
    else:
        lines.append("Nothing to change.")
    return [*lines, *(f"note: {note}" for note in plan.notes)]


def _action_lines(plan: PublishPlan, action: str) -> list[str]:
    target, sender, upstream = plan.target, plan.sender, plan.forge.upstream.name
    if action == "fork":
        return [f"fork {upstream} as {plan.forge.login}"]
    if action == "open":
        kind = "a draft pull request" if plan.options.draft else "a pull request"
        return [f"open {kind} to {upstream}, branch {target.base}: {plan.text.title}"]
    if action == "update":
        return [f"update {target.pull and target.pull.url}: {plan.text.title}"]
    parts = [
        f"push to {target.fork.name if target.fork else 'that fork'}",
        f"branch {target.branch}",
        f"over {plan.old_head[:12]}" if plan.old_head else "",
        f"as {sender.name} <{sender.email}>",
        "signed off" if sender.signs_off else "",
        "signed" if sender.signs else "",
    ]
    commits = (f"  {patch.subject}{' (kept)' if kept else ''}" for patch, _, kept in plan.commits)
    return [", ".join(filter(None, parts)) + ":", *commits]


def _confirm(plan: PublishPlan, yes: bool) -> None:
    needs_person = plan.description.conventions.needs_person and "open" in plan.actions
    if not plan.actions or (yes and not needs_person):
        return
    if sys.stdin is None or not sys.stdin.isatty():
        if needs_person:
            upstream = plan.description.series.upstream_name
            message = f"{upstream} takes pull requests only from a person, so --yes opens none"
            raise UsageError(message, "Nothing was sent. Read the body, and confirm in a terminal.")
        raise UsageError("there is no terminal to ask on", "Nothing was sent. Give --yes to act.")
    click.echo("Go ahead? [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DeclinedError("nothing was sent")
