"""Starts the ranks through torchrun itself, each in a new interpreter.

torchrun stops every rank when one fails, before they can say what they were doing. So its workers
are `main` below, which runs the rank as a child, reports how that ended, and succeeds.
"""

import os

from . import rank
from .protocol import BOOT, Events, Launch, read_launch


def run(launch: Launch, port: int) -> None:
    from torch.distributed.run import main as torchrun

    for name in [name for name in os.environ if name.startswith("PET_")]:  # its options
        del os.environ[name]
    job = launch["job"]
    torchrun(
        [
            f"--nnodes={len(job['layout'])}",
            f"--node-rank={job['node']}",
            f"--nproc-per-node={job['layout'][job['node']]}",
            f"--master-addr={job['master']}",
            f"--local-addr={job['address']}",
            f"--master-port={port}",
            f"--rdzv-id={launch['id']}",
            f"--log-dir={os.path.join(launch['folder'], 'torchrun')}",
            "--max-restarts=0",
            *(BOOT, "torchrun", launch["folder"]),
        ]
    )


def main(folder: str) -> None:
    number = int(os.environ["RANK"])
    if (pid := os.fork()) == 0:
        rank.start_fresh(read_launch(folder), number)
    Events(folder, number).add("ended", code=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
