"""A script to begin a proof from, for a fix that brings no test of its bug."""

from collections.abc import Sequence
from pathlib import Path

from upstreamer.base import files
from upstreamer.prove.worked_out import as_comment
from upstreamer.workspace.paths import Workspace

_SCRIPT = '''\
"""The proof of {series}: it must fail without the patches, and pass with them.

Every rank runs this file. Write `check`, switch the validation on in series.toml, and run:

    upstreamer try {series} --before
    upstreamer run {series}
"""

import torch.distributed as dist
{imports}

def check(rank: int, world_size: int) -> None:
    raise NotImplementedError("call the code that has the bug, and assert the right result")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check(dist.get_rank(), dist.get_world_size())
    dist.barrier()
    dist.destroy_process_group()
'''


def script_of(series: str) -> str:
    """From the workspace's root."""
    return f"validation/{series.replace('-', '_').replace('.', '_')}_proof.py"


def write_script(workspace: Workspace, series: str, modules: Sequence[str]) -> Path:
    """One that exists stays as it is."""
    path = workspace.root / script_of(series)
    if not path.exists():
        imports = "".join(f"\nimport {module}" for module in modules) + "\n" * bool(modules)
        files.write_atomic(path, _SCRIPT.format(series=series, imports=imports).encode())
    return path


def table_to_switch_on(series: str) -> str:
    return as_comment(
        [
            "No test reproduces the bug. Finish this script, and take the # from the lines below.",
            "[[validation]]",
            'name = "script"',
            f'script = "{script_of(series)}"',
            "ranks = 2",
        ]
    )
