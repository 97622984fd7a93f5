"""What a launcher passes on of our environment."""

import os

from upstreamer.harness.tokens import inheritable, without_tokens

__all__ = ["inherited", "without_tokens"]


def inherited() -> dict[str, str]:
    env = inheritable(os.environ)
    if paths := env.get("PYTHONPATH"):  # the ranks work in another folder
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env
