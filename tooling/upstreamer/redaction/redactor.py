"""Makes text fit for a pull request or a report."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

import msgspec

from upstreamer.base.files import TEMPORARY_PREFIX
from upstreamer.base.text import unix_lines
from upstreamer.evidence.run import Run
from upstreamer.evidence.withheld import without_hashes
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.redaction import paths
from upstreamer.redaction.cleaner import TERMINAL_CODES, Cleaner
from upstreamer.redaction.known_secrets import known_secrets
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import is_local_path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class Redactor:
    def __init__(
        self, aliases: Mapping[str, str], secrets: Iterable[str] = (), *, is_local: bool = True
    ) -> None:
        """`aliases` has the public name of each local folder, user and host.

        Unless the text `is_local`, this machine's user and host are words like any other.
        """
        self.cleaner = Cleaner(secrets)
        self._folders = {folder: alias for folder, alias in aliases.items() if "/" in folder}
        at_home = {os.path.basename(home): "<user>" for home in aliases if aliases[home] == "~"}
        self._names = {
            **({**at_home, **own_names()} if is_local else {}),
            **{name: alias for name, alias in aliases.items() if "/" not in name},
        }
        self._top_folders = frozenset(os.listdir("/"))

    def written(self, text: str) -> str:
        """For any text. A path is cut only if it starts like a folder, so `/v1/chat` stays."""
        return self._without_local_paths(without_hashes(self.cleaner.written(text)))

    def printed(self, text: str) -> str:
        """For logs, perhaps of another machine: also cuts every absolute path, and names."""
        text = _CONTROL.sub("", TERMINAL_CODES.sub("", unix_lines(text)))
        return self.anonymous(without_hashes(self.cleaner.printed(text)))

    def anonymous(self, text: str) -> str:
        """Without absolute paths, users and hosts. It looks for no secrets."""
        lines = (
            paths.without_absolute_paths(self._without_local_paths(line)) if "/" in line else line
            for line in text.split("\n")
        )
        return paths.without_names("\n".join(lines), self._names)

    def is_private(self, text: str) -> bool:
        """Whether a text holds a secret, or a folder of a machine that ran the series."""
        without_folders = paths.with_aliases(without_credentials(text), self._folders)
        return self.cleaner.written(without_folders) != text

    def _without_local_paths(self, text: str) -> str:
        text = paths.with_aliases(without_credentials(text), self._folders)
        return paths.without_paths_below(text, self._top_folders)


def redactor_for(
    context: Context,
    series: StoredSeries | None = None,
    runs: Sequence[Run] = (),
    quoted: Sequence[Run] | None = None,
    *,
    secrets: Iterable[str] = (),
    is_local: bool = True,
) -> Redactor:
    """A redactor that knows this machine, the series' settings, and where its runs were made.

    Each run had scratch folders of its own, and looking for one costs a search of every text. So
    they are looked for only in the `quoted` runs, which by default are all of them.
    """
    aliases = {
        os.path.expanduser("~"): "~",
        str(context.cache.root.parent): "<cache>",
        str(context.workspace.root): "",
    }
    if series and (url := context.workspace.git_url(series.upstream)) and is_local_path(url):
        aliases[url] = f"<{series.upstream_name}>"
    for run in runs:
        aliases |= {key: alias for key, alias in run.places.items() if TEMPORARY_PREFIX not in key}
    for run in runs if quoted is None else quoted:
        aliases |= run.places
    # A run of an earlier release may hold secrets. Thousands of runs share a few settings.
    distinct = {msgspec.json.encode([run.inputs.settings, run.overrides]) for run in runs}
    settings = [setting for pair in distinct for setting in msgspec.json.decode(pair)]
    settings += series.settings.validation if series else ()
    files = {path for run in runs for path in run.inputs.files}
    secrets = known_secrets(context.workspace.root, settings, files).union(secrets)
    return Redactor(aliases, secrets, is_local=is_local)


@cache
def own_names() -> dict[str, str]:
    """The aliases of this machine's host and user."""
    host = socket.gethostname()
    names = dict.fromkeys([host, host.partition(".")[0]], "<host>")
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    return names
