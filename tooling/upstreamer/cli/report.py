from pathlib import Path

import click

from upstreamer.base.errors import UsageError
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.report.build import Format, report, targets

_PATH = click.Path(path_type=Path, readable=False)
_SUFFIXES: dict[str, Format] = {".html": "html", ".md": "markdown", ".xml": "junit"}


@command
@several_series
@click.option(
    "-o",
    "--output",
    type=_PATH,
    help="A folder for all three files, or one file that ends in .html, .md or .xml. "
    "Default: .upstreamer/rendered.",
)
@click.option("--html", type=_PATH, metavar="FILE", help="Write the page there.")
@click.option("--markdown", type=_PATH, metavar="FILE", help="Write the step summary there.")
@click.option("--junit", type=_PATH, metavar="FILE", help="Write the JUnit XML there.")
def report_command(
    session: Session,
    names: tuple[str, ...],
    output: Path | None,
    html: Path | None,
    markdown: Path | None,
    junit: Path | None,
) -> None:
    """Write where every series stands, as HTML, Markdown and JUnit.

    No series means all of them, retired ones too. It runs nothing, and verdicts do not change its
    exit code. If you name files and no folder, only those are written.
    """
    given: dict[Format, Path | None] = {"html": html, "markdown": markdown, "junit": junit}
    if output and (kind := _SUFFIXES.get(output.suffix)) and not output.is_dir():
        if given[kind]:
            raise UsageError(f"--output and --{kind} both name the {kind} file")
        given[kind], output = output, None
    context = session.context
    paths = targets(context, output, {kind: path for kind, path in given.items() if path})
    for entry, error in report(context, context.select(names, every_state=True), paths):
        if error:
            session.fail(error, entry.name)
        else:
            stale = any(check.changed for check in entry.checks)
            fields = {"standing": entry.standing, "result": entry.result, "stale": stale}
            step = {"next": entry.next_command, "next_reason": entry.next_reason}
            session.add_row(entry.name, {**fields, **step})
    session.fields.update({kind: paths.get(kind) for kind in given})
    session.show(*(f"{kind}: {short_path(path)}" for kind, path in paths.items()))
