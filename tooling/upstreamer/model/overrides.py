"""What the command line changes of a validation. The evidence keeps that as deviations."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field, structs

from upstreamer.model.series import Launcher, Validation

SECRET = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)(_|$)", re.I)


class Overrides(Struct, frozen=True, kw_only=True):
    ranks: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None
    stall: float | None = None
    packages: tuple[str, ...] = ()  # requirements, torch among them, in place of the series'
    # These three change how often and how a validation runs, and not what it is.
    repeat: int | None = None
    launcher: Launcher | None = None
    seed: int | None = None

    def changes(self, validation: Validation) -> dict[str, Any]:
        """The settings that differ from the series'."""
        given = {key: getattr(self, key) for key in ("ranks", "timeout", "stall")}
        found = {
            key: new for key, new in given.items() if new not in (None, getattr(validation, key))
        }
        env = {key: new for key, new in sorted(self.env.items()) if validation.env.get(key) != new}
        more = {"env": env, "with": sorted(self.packages)}
        return {**found, **{key: value for key, value in more.items() if value}}

    def stored(self, validation: Validation) -> dict[str, Any]:
        """The same, with a secret's hash in place of its value."""
        changes = self.changes(validation)
        for key, value in changes.get("env", {}).items():
            if SECRET.search(key):
                changes["env"][key] = f"<withheld {hashlib.sha256(value.encode()).hexdigest()[:6]}>"
        return changes

    def deviations(self, validation: Validation) -> list[str]:
        found = []
        for key, value in self.stored(validation).items():
            if key == "env":
                for name, text in value.items():
                    sets = "sets otherwise" if name in validation.env else "does not set"
                    found.append(f"ran with --env {name}={text}, which the series {sets}")
            elif key == "with":
                found.append(f"ran with {flags({key: value})}")
            else:
                own = getattr(validation, key)
                series = "none" if own is None else f"{own:g}"
                found.append(f"ran with {flags({key: value})}, where the series has {series}")
        if self.repeat is not None and self.repeat < validation.repeat:
            found.append(
                f"ran with --repeat {self.repeat}, where the series has {validation.repeat}"
            )
        if self.launcher not in (None, usual := validation.usual_launcher):
            found.append(f"ran with --launcher {self.launcher}, where the series has {usual}")
        if self.seed is not None:
            found.append(f"ran with --seed {self.seed}, and not a fresh one")
        return found


def applied(validation: Validation, changes: Mapping[str, Any]) -> Validation:
    env = {**validation.env, **changes.get("env", {})}
    own = {key: value for key, value in changes.items() if key != "with"}
    return structs.replace(validation, **{**own, "env": env})


def flags(changes: Mapping[str, Any]) -> str:
    plain = [f"--{key} {value:g}" for key, value in changes.items() if key not in ("env", "with")]
    plain += [f"--with {each}" for each in changes.get("with", ())]
    return " ".join([*plain, *(f"--env {k}={v}" for k, v in changes.get("env", {}).items())])
