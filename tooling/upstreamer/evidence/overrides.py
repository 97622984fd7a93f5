"""What the command line changes of a validation. The evidence keeps that as deviations."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field, structs

from upstreamer.evidence.withheld import as_shown
from upstreamer.workspace.settings import Launcher, Validation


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
        changed = {
            key: new for key, new in given.items() if new not in (None, getattr(validation, key))
        }
        env = {key: new for key, new in sorted(self.env.items()) if validation.env.get(key) != new}
        more = {"env": env, "with": sorted(self.packages)}
        return {**changed, **{key: value for key, value in more.items() if value}}

    def deviations(self, validation: Validation, changes: Mapping[str, Any]) -> list[str]:
        """`changes` are those of this object, without their secrets."""
        words = []
        for key, value in changes.items():
            if key == "env":
                for name, text in value.items():
                    sets = "sets otherwise" if name in validation.env else "does not set"
                    words.append(f"ran with --env {name}={text}, which the series {sets}")
            elif key == "with":
                words.append(f"ran with {flags({key: value})}")
            else:
                own = getattr(validation, key)
                series = "none" if own is None else f"{own:g}"
                words.append(f"ran with {flags({key: value})}, where the series has {series}")
        if self.repeat is not None and self.repeat < validation.repeat:
            words.append(
                f"ran with --repeat {self.repeat}, where the series has {validation.repeat}"
            )
        if self.launcher not in (None, usual := validation.usual_launcher):
            words.append(f"ran with --launcher {self.launcher}, where the series has {usual}")
        if self.seed is not None:
            words.append(f"ran with --seed {self.seed}, and not a fresh one")
        return words


def applied(validation: Validation, changes: Mapping[str, Any]) -> Validation:
    env = {**validation.env, **as_shown(changes.get("env", {}))}
    own = {key: value for key, value in changes.items() if key != "with"}
    return structs.replace(validation, **{**own, "env": env})


def flags(changes: Mapping[str, Any]) -> str:
    changes = as_shown(changes)
    plain = [f"--{key} {value:g}" for key, value in changes.items() if key not in ("env", "with")]
    plain += [f"--with {requirement}" for requirement in changes.get("with", ())]
    return " ".join([*plain, *(f"--env {k}={v}" for k, v in changes.get("env", {}).items())])
