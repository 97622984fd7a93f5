from pathlib import Path
from typing import Any

import click
import msgspec

from upstreamer.base import files
from upstreamer.base.errors import ConflictError, UpstreamerError, UsageError
from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.run_options import parse_run_options, run_options, showing_ranks
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import bold, printable, short_path, table
from upstreamer.combine.branch import Branch
from upstreamer.combine.experiments import Checked, Experiments
from upstreamer.combine.merge import Clash
from upstreamer.combine.run import Combination, Part, combining
from upstreamer.combine.wheel import make_wheel
from upstreamer.evidence.rebase_report import details, summary
from upstreamer.evidence.verdicts import RESULT_EXIT, headline
from upstreamer.validate.runner import RunOptions

_QUOTED_LINES = 4
_FOLDER = click.Path(file_okay=False, path_type=Path)


@command
@click.argument("names", metavar="UPSTREAM|SERIES...", nargs=-1, required=True)
@click.option(
    "--onto",
    metavar="REV",
    help="The base: nightly, a branch, tag, commit or release. By default, the newest pin.",
)
@click.option("--wheel", metavar="DIR", type=_FOLDER, help="Write a wheel into this folder.")
@click.option("--branch", metavar="NAME", help="Make this branch, with one commit for each patch.")
@click.option("--into", metavar="REPO", type=_FOLDER, help="The repository that gets the branch.")
@click.option(
    "--validate",
    is_flag=True,
    help="Run every series' validations on the combined tree. If one fails, nothing is written.",
)
@run_options
def combine_command(
    session: Session,
    names: tuple[str, ...],
    onto: str | None,
    wheel: Path | None,
    branch: str | None,
    into: Path | None,
    validate: bool,
    **given: Any,
) -> None:
    """Put several series on one base, as a wheel or a branch.

    An upstream's name means its active series, and the landed ones that the base lacks. No series
    and no evidence changes. Without --wheel or --branch, it only says what would happen.
    """
    if (branch is None) != (into is None):
        raise UsageError("--branch and --into go together")
    if (given["seed"] is not None or any(given.values())) and not validate:
        raise UsageError("the options for running validations go only with --validate")
    options = parse_run_options(**given)
    session.fields.update(onto=None, commit=None, wheel=None, version=None, branch=None, notes=[])
    target = Branch(into, branch) if into and branch is not None else None
    if target:
        target.check()
    with combining(showing_ranks(session), names, onto) as combination:
        session.fields.update(onto=combination.to.pin, commit=combination.commit)
        rows = _report(session, combination)
        if combination.commit is None:
            _explain_stop(session, combination)
            return
        if target:
            target.require_free(combination.commit)
        if validate and not _validate(session, combination, options, rows):
            if wheel or target:
                session.say("nothing was written, since a validation failed or could not run")
            return
        _deliver(session, combination, combination.commit, wheel, target)


def _report(session: Session, combination: Combination) -> dict[str, Fields]:
    rows, lines = {}, [("SERIES", "PIN", "OUTCOME", "")]
    for part in combination.parts:
        name = part.series.name
        rows[name] = session.add_row(name, _fields(part))
        if part.error:
            session.fail(part.error, name)
        colour = "red" if part.stops_the_build else "green" if part.is_included else "cyan"
        outcome = click.style(part.outcome or "error", fg=colour)
        lines.append((name, part.series.settings.pin.label, outcome, printable(_summary(part))))
    session.show(f"base: {combination.to.label}", *table(lines))
    for part in combination.parts:
        said = [line for clash in part.clashes for line in _clash_lines(part, clash)]
        said += details(part.fitted.report) if part.fitted else []
        if said := [*said, *(f"note: {note}" for note in part.notes)]:
            session.show("", bold(part.series.name), *(f"  {printable(line)}" for line in said))
    return rows


def _fields(part: Part) -> Fields:
    report = part.fitted.report if part.fitted else None
    with_base = msgspec.to_builtins(report.conflicts) if report else ()
    between_series = [
        {"path": clash.path, "patch": clash.patch, "with": clash.others, "lines": clash.lines}
        for clash in part.clashes
    ]
    return {
        "outcome": part.outcome,
        "included": part.is_included,
        "pin": part.series.settings.pin,
        "landed_in": report and report.landed_in,
        "dropped": report.dropped if report else (),
        "instead": part.instead,
        "blocked_by": part.blocked_by,
        "conflicts": [*({**one, "with": (), "lines": ()} for one in with_base), *between_series],
        "notes": [*(report.notes if report else ()), *part.notes],
        "result": None,
    }


def _summary(part: Part) -> str:
    if part.instead:
        return f"{part.instead} is used in its place"
    if part.blocked_by:
        return f"waits for {part.blocked_by}"
    if part.clashes:
        return f"with {', '.join(_opponents(part))}"
    if part.fitted and part.fitted.report.conflicts:
        return "with the base"
    if part.outcome == "left-out":
        return "it changes nothing on this base"
    return summary(part.fitted.report) if part.fitted else ""


def _opponents(part: Part) -> list[str]:
    return list(dict.fromkeys(name for clash in part.clashes for name in clash.others))


def _places(clash: Clash) -> str:
    spans = (dict.fromkeys([str(lines.first), str(lines.last)]) for lines in clash.lines)
    return (
        ", ".join(dict.fromkeys(f"{clash.path}:{'-'.join(span)}" for span in spans)) or clash.path
    )


def _clash_lines(part: Part, clash: Clash) -> list[str]:
    others = " and ".join(clash.others)
    said = [f"{clash.patch} conflicts with {others} in {_places(clash)}"]
    for lines in clash.lines:
        for name, written in ((part.series.name, lines.own), (others, lines.other)):
            said.append(f"  {name} {'writes:' if written else 'removes lines there'}")
            said += [f"    {line}" for line in written[:_QUOTED_LINES]]
            said += ["    ..."] if written[_QUOTED_LINES:] else []
    return said


def _explain_stop(session: Session, combination: Combination) -> None:
    """One error for the whole build, with a way forward for each series that stops it."""
    to, causes, ways = combination.to, [], []
    onto = f"--onto {to.pin.revision}"
    for part in combination.parts:
        name, report = part.series.name, part.fitted.report if part.fitted else None
        if part.clashes:
            causes += [
                f"{name} conflicts with {' and '.join(clash.others)} in {_places(clash)}"
                for clash in part.clashes
            ]
            other = _opponents(part)[0]
            ways.append(
                f'Stack one on the other: add depends_on = "{other}" to the series.toml of {name}, '
                f"and run `upstreamer rebase {name} {onto}`."
            )
        elif report and report.conflicts:
            paths = ", ".join(conflict.path for conflict in report.conflicts)
            causes.append(f"{name} conflicts with the base, {to.label}, in {paths}")
            ways.append(
                f"Resolve it in a copy: `upstreamer backport {name} {onto} --as {name}-copy`, or "
                "name a copy that you have there, to bring it up to date. If upstream has another "
                f"fix: `upstreamer retire {name} --as superseded`."
            )
        elif report and report.edited_in and part.stops_the_build:
            causes.append(f"{to.label} may or may not have the fix of {name}: it {summary(report)}")
            ways.append(f"Find out: `upstreamer rebase {name} {onto} --validate`.")
    if not causes:  # the rows have the errors
        return
    if rest := [part.series.name for part in combination.parts if part.is_included]:
        ways.append(f"Or combine only the others: `upstreamer combine {' '.join(rest)} {onto}`.")
    raise ConflictError("; ".join(causes), "\n".join(["Nothing was changed.", *ways]))


def _validate(
    session: Session, combination: Combination, options: RunOptions, rows: dict[str, Fields]
) -> bool:
    """Whether all that this machine can run has run, and nothing failed."""
    is_good = True
    for fitted in combination.to_validate:
        try:
            checked = Experiments(combination.to, combination.included, fitted, options).check()
        except UpstreamerError as error:
            session.fail(error, fitted.name)
            is_good = False
            continue
        is_good = is_good and checked.result != "failed"
        session.add_exit_code(RESULT_EXIT[checked.result])
        rows[fitted.name].update(_checked_fields(checked))
        result = verdicts.coloured(checked.result, headline(checked.judgements))
        session.show("", f"{bold(fitted.name)} on the combined tree: {result}")
        session.show(*verdicts.lines(checked.judgements, checked.logs))
        session.show(*(f"  {name}: {found.reason}" for name, found in checked.findings.items()))
    return is_good


def _checked_fields(checked: Checked) -> Fields:
    validations = []
    for judgement in checked.judgements:
        finding = checked.findings.get(judgement.validation.name)
        blame = {
            "broken_by": finding.broken_by if finding else (),
            "finding": finding and finding.reason,
        }
        validations.append({**verdicts.fields(judgement, checked.logs), **blame})
    broken_by = sorted({name for found in checked.findings.values() for name in found.broken_by})
    return {"result": checked.result, "broken_by": broken_by, "validations": validations}


def _deliver(
    session: Session,
    combination: Combination,
    commit: str,
    folder: Path | None,
    target: Branch | None,
) -> None:
    """The wheel is made first and written last, so that a refusal of either leaves neither."""
    to, notes = combination.to, session.fields["notes"]
    wheel = make_wheel(combination, commit) if folder else None
    session.show("", f"commit: {commit}")
    if target:
        target.set_to(to.repository, commit)
        session.fields["branch"] = target.name
        session.show(f"branch: {printable(target.name)} in {short_path(target.repository)}")
        if to.pin.file:
            notes.append(
                f"the branch starts from the files of {to.pin.file}, which have no history; for "
                "one on upstream's history, give --onto a tag or commit"
            )
    if folder and wheel:
        files.write_atomic(path := folder.absolute() / wheel.name, wheel.data)
        session.fields.update(wheel=path, version=wheel.version)
        session.show(f"wheel: {short_path(path)}")
        notes += wheel.notes
    session.show_notes(notes)
