"""What this machine has. Found without torch, so that a skipped validation installs nothing."""

from collections import Counter
from collections.abc import Iterable

from upstreamer.harness import devices
from upstreamer.harness.devices import accelerators
from upstreamer.model.evidence import Hardware

__all__ = ["UNKNOWN", "accelerators", "counted", "describe"]

UNKNOWN = Hardware(system="unknown", cpu="unknown", cores=0)  # of a job that reached no node


def describe() -> Hardware:
    return Hardware(**devices.machine())


def counted(names: Iterable[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items())
