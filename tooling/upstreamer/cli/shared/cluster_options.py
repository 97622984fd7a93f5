"""The options for running elsewhere. They are apart from `jobs`, which is slow to load."""

import click

from upstreamer.cli.shared.options import combined

logs_option = click.option(
    "--logs", is_flag=True, help="While following a job, print every line of every rank."
)
on_option = click.option(
    "--on", metavar="NAME", help="Run over ssh or through Slurm, by this profile of clusters.toml."
)
cluster_options = combined(
    on_option,
    click.option(
        "--detach", is_flag=True, help="With --on: submit and return. `collect` gets the result."
    ),
    logs_option,
)


def check_cluster_options(on: str | None, *, detach: bool = False, logs: bool) -> None:
    if on is None and (detach or logs):
        raise click.UsageError(f"{'--detach' if detach else '--logs'} goes only with --on")
    if detach and logs:
        raise click.UsageError("--logs does not go with --detach: use `collect --wait --logs`")
