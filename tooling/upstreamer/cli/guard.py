import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.editing.guard import GuardOptions, add_guard
from upstreamer.workspace.settings import MOST_RANKS


@command
@one_series
@click.argument("args", metavar="[MODEL] [SECTION.KEY=VALUE]...", nargs=-1)
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Default: cpu, with gloo."
)
@click.option(
    "--ranks", metavar="N", type=click.IntRange(1, MOST_RANKS), default=2, help="Default: 2."
)
@click.option(
    "--name", metavar="NAME", help="The validation's name. Default: trainer, or trainer-cuda."
)
def guard_command(
    session: Session, series: str, args: tuple[str, ...], device: str, ranks: int, name: str | None
) -> None:
    """Add a guard: torchtitan's trainer must give the same loss.

    It trains the debug configuration of MODEL, by default llama3, without the patches and with
    them. Choose a model and settings that reach your change, such as
    `deepseek_v3 parallelism.expert_parallel_degree=2`.
    """
    context = session.context
    name = name or ("trainer" if device == "cpu" else f"trainer-{device}")
    with session.errors_on_row(series):
        script, notes = add_guard(context, series, GuardOptions(name, device, ranks, args))
        session.add_row(series, {"validation": name, "script": script, "notes": notes})
        session.show(
            f"{series}: added the guard {name}, which runs {script}",
            f"next: upstreamer validate {series} --validation {name}",
        )
        session.show_notes(notes)
