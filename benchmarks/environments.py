"""Time a first environment, and then the same with one more requirement. Run `make benchmark`.

This downloads through your pip settings.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from upstreamer.validate.environments import interpreters, layers
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

# What torchtitan's tests need.
USUAL = "datasets einops pillow safetensors tensorboard tokenizers<1 torchdata triton tyro wandb"


def measure(cache: Cache, requirements: list[str]) -> tuple[float, float]:
    """Seconds, and the megabytes that the cache then takes. du counts a hard link once."""
    start = time.perf_counter()
    layers.prepare(cache, interpreters.inspect(None), Needs(requirements=tuple(requirements)))
    seconds = time.perf_counter() - start
    return seconds, int(subprocess.check_output(["du", "-sk", cache.root]).split()[0]) / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requirements", nargs="+", default=USUAL.split())
    parser.add_argument("--add", default="expecttest")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        full, empty = (Cache(lambda _: None, Path(scratch, name)) for name in ("full", "empty"))
        first, size = measure(full, options.requirements)
        more, grown = measure(full, [*options.requirements, options.add])
        alone, own_size = measure(empty, [options.add])
    print(f"a first environment     {first:6.1f} s {size:7.1f} MB")
    print(f"one more requirement    {more:6.1f} s {grown - size:7.1f} MB")
    print(f"that requirement alone  {alone:6.1f} s {own_size:7.1f} MB")
    print(f"adding is {first / more:.0f} times faster than building again")
