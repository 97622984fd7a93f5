"""The user's token for one host."""

import base64
import ipaddress
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from upstreamer.adapters.forge.address import GITHUB, web_host
from upstreamer.base import process
from upstreamer.model.errors import InputError


@dataclass(frozen=True)
class Token:
    host: str
    value: str = field(repr=False)

    def belongs_to(self, url: str) -> bool:
        parts = urlsplit(url)
        is_private = parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(url))
        return is_private and web_host(url) == self.host

    def git_settings(self, url: str) -> dict[str, str]:
        """A header, since git would hand a password to the user's helpers, which store it."""
        if not self.belongs_to(url):
            return {}
        parts = urlsplit(url)
        scope = f"http.{parts.scheme}://{parts.netloc}/"
        basic = base64.b64encode(f"x-access-token:{self.value}".encode()).decode()
        # git would send the header on to wherever a redirect leads.
        return {
            f"{scope}.extraHeader": f"Authorization: Basic {basic}",
            f"{scope}.followRedirects": "false",
        }


def find(host: str) -> Token | None:
    """The variables hold a token of github.com, unless another variable names their host."""
    names = (
        ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
        if host == _named_host() != GITHUB
        else []
    )
    names += ["GITHUB_TOKEN", "GH_TOKEN"] if host == _named_host() else []
    found = ((name, os.environ.get(name, "").strip()) for name in names)
    source, value = next((each for each in found if each[1]), None) or ("gh auth token", _gh(host))
    if value and not re.fullmatch(r"[!-~]+", value):
        raise InputError(f"{source} gives no token: it holds a space or an odd character")
    return Token(host, value) if value else None


def how_to_give(host: str) -> str:
    also = f", with GH_HOST={host} to say whose it is" if host != _named_host() else ""
    return f"Set GITHUB_TOKEN or GH_TOKEN{also}; or run `gh auth login --hostname {host}`."


def _named_host() -> str:
    named = os.environ.get("GH_HOST", "").lower() or web_host(os.environ.get("GITHUB_API_URL", ""))
    return named or GITHUB


def _gh(host: str) -> str:
    if shutil.which("gh") is None:
        return ""
    # gh would give the token of a variable to any host that it is asked about.
    env = {key: value for key, value in os.environ.items() if not re.match(r"G\w+_TOKEN$", key)}
    finished = process.run(["gh", "auth", "token", "--hostname", host], env=env)
    return finished.text if finished.code == 0 else ""


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
