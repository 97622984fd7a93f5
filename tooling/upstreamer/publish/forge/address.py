"""Where an upstream's pull requests live."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from upstreamer.base.errors import InputError
from upstreamer.base.names import as_input_error, check_repository
from upstreamer.base.pull_links import parse_pull_link
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.workspace.conventions import Conventions

GITHUB = "github.com"
_GIT_URL = re.compile(r"(?:(\w+)://)?(?:[^/@]+@)?([^/:]+(?::\d+(?=/))?)[:/]/?(?:.*/)?([^/]+/[^/]+)")


@dataclass(frozen=True)
class Address:
    api: str
    repository: str  # OWNER/NAME

    @property
    def host(self) -> str:
        return web_host(self.api)

    def locate(self, link: str | int) -> tuple[str, int]:
        """The repository and the number of the pull request that a URL or a bare number names."""
        shown = without_credentials(str(link))
        if (parsed := parse_pull_link(link)) is None:
            raise InputError(f"{shown!r} is neither the URL of a pull request nor its number")
        if parsed.host not in (None, self.host):
            raise InputError(f"{shown} is not on {self.host}, which has the upstream")
        with as_input_error():
            check_repository(repository := parsed.repository or self.repository)
        return repository, parsed.number


def web_host(api: str) -> str:
    """The host and port of a forge's pages. GitHub's own clouds serve the API from another."""
    host = urlsplit(api).netloc.lower().removesuffix(":443")
    is_cloud = host == f"api.{GITHUB}" or host.endswith(".ghe.com")
    return host.removeprefix("api.") if is_cloud else host


def repository_of(git: str | None, conventions: Conventions) -> str | None:
    return conventions.repository or _split(git)[1]


def address_of(name: str, git: str | None, conventions: Conventions) -> Address:
    host, _ = _split(git)
    api, repository = conventions.api, repository_of(git, conventions)
    if api is None and repository:
        api = f"https://api.{GITHUB}" if host in (None, GITHUB) else f"https://{host}/api/v3"
        if web_host(given := os.environ.get("GITHUB_API_URL", "")) == host:
            api = given
    if api is None or repository is None:
        raise InputError(
            f"the upstream {name} names no repository on a forge",
            'Add a [pull_requests] table to its upstream.toml, with repository = "OWNER/NAME", '
            "and with `api` unless that is on github.com.",
        )
    with as_input_error():
        check_repository(repository)
    return Address(api.rstrip("/"), repository)


def _split(git: str | None) -> tuple[str | None, str | None]:
    """The host and the repository of a git URL."""
    url = (git or "").rstrip("/").removesuffix(".git")
    match = _GIT_URL.fullmatch(url)
    if not match or ":" not in url.split("/")[0] or url.startswith("file:"):
        return None, None
    host = match[2] if match[1] in ("http", "https") else match[2].partition(":")[0]
    return host.lower().removeprefix("www."), match[3]
