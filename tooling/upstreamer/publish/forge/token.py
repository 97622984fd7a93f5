"""The user's token for one host."""

import base64
import ipaddress
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from upstreamer.base import process
from upstreamer.base.errors import InputError
from upstreamer.publish.forge.address import GITHUB, web_host


@dataclass(frozen=True)
class Token:
    host: str
    value: str = field(repr=False)

    def may_go_to(self, url: str) -> bool:
        parts = urlsplit(url)
        is_private = parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(url))
        return is_private and web_host(url) == self.host

    def git_settings(self, url: str) -> dict[str, str]:
        """Git gets the token as a header. It would hand a password to helpers that store it."""
        if not self.may_go_to(url):
            return {}
        parts = urlsplit(url)
        scope = f"http.{parts.scheme}://{parts.netloc}/"
        basic = base64.b64encode(f"x-access-token:{self.value}".encode()).decode()
        # git would send the header on to wherever a redirect leads.
        return {
            f"{scope}.extraHeader": f"Authorization: Basic {basic}",
            f"{scope}.followRedirects": "false",
        }


def find_token(host: str) -> Token | None:
    """The variables hold a token of github.com, unless GH_HOST or GITHUB_API_URL names a host."""
    names = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"] if host != GITHUB else []
    names = [*names, "GITHUB_TOKEN", "GH_TOKEN"] if host == _host_of_variables() else []
    given = [(name, value) for name in names if (value := os.environ.get(name, "").strip())]
    source, value = given[0] if given else ("gh auth token", _ask_gh(host))
    if value and not re.fullmatch(r"[!-~]+", value):
        raise InputError(f"{source} gives no token: it holds a space or an odd character")
    return Token(host, value) if value else None


def how_to_sign_in(host: str) -> str:
    also = f", with GH_HOST={host} to say whose it is" if host != _host_of_variables() else ""
    return f"Set GITHUB_TOKEN or GH_TOKEN{also}; or run `gh auth login --hostname {host}`."


def _host_of_variables() -> str:
    named = os.environ.get("GH_HOST", "").lower() or web_host(os.environ.get("GITHUB_API_URL", ""))
    return named or GITHUB


def _ask_gh(host: str) -> str:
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
