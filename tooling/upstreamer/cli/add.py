import click

from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.editing.add import add


@command
@click.argument("upstream")
@click.option("--git", metavar="URL", help="Its git repository. A local path is a URL.")
@click.option("--pypi", metavar="NAME", help="The name under which pip finds its releases.")
def add_command(session: Session, upstream: str, git: str | None, pypi: str | None) -> None:
    """Register an upstream."""
    path = add(session.context, upstream, git=git, pypi=pypi)
    session.fields["upstream"] = {"name": upstream, "file": path}
    session.show(f"wrote {short_path(path)}", f"next: upstreamer new {upstream}/NAME --pin REV")
