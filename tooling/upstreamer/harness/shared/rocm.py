"""AMD's GPUs, which a ROCm build of torch calls `cuda`.

They are read from the driver's own list, as ROCm's runtime reads them. torch's wheels bring that
runtime along, so a machine may have none of AMD's programs.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
# The first chooses among the machine's GPUs. The second, or else the third, chooses among those.
ROCR, HIP, CUDA = VARIABLES = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


class Gpu(NamedTuple):
    model: str
    uuid: str


def installed() -> list[Gpu]:
    gpus = []
    for node in sorted(TOPOLOGY.glob("[0-9]*"), key=lambda node: int(node.name)):
        # The driver refuses to describe a GPU that our container or job was not given.
        with contextlib.suppress(OSError, ValueError):
            lines = (node / "properties").read_text().splitlines()
            facts = {name: int(value) for name, value in map(str.split, lines)}
            if facts.get("simd_count"):  # the other nodes are CPUs
                version = facts.get("gfx_target_version", 0)
                target = f" (gfx{version // 10000}{version // 100 % 100:x}{version % 100:x})"
                uuid = f"GPU-{facts.get('unique_id', 0):016x}"
                gpus.append(Gpu(f"AMD GPU{target if version else ''}", uuid))
    return gpus


def visible(env: Mapping[str, str]) -> dict[int, Gpu]:
    """The GPUs that these variables leave, by the number that `HIP` and `CUDA` give each."""
    gpus = list(_chosen(installed(), env.get(ROCR)).values())
    return _chosen(gpus, env.get(HIP, env.get(CUDA)))


def _chosen(gpus: list[Gpu], entries: str | None) -> dict[int, Gpu]:
    if entries is None:
        return dict(enumerate(gpus))
    chosen = {}
    for entry in map(str.strip, entries.split(",")):
        named = [
            number
            for number, gpu in enumerate(gpus)
            if entry == str(number) or (entry[4:] and gpu.uuid.upper().startswith(entry.upper()))
        ]
        if len(named) != 1:
            break  # the list is read up to the first entry that names no GPU
        chosen[named[0]] = gpus[named[0]]
    return chosen
