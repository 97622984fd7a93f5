"""HTTP as GitHub asks for it: paging, ETags, redirects and back-off."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec
import requests

from upstreamer import __version__
from upstreamer.adapters.forge.address import web_host
from upstreamer.adapters.forge.token import Token, how_to_give
from upstreamer.base import files
from upstreamer.base.locks import Say
from upstreamer.model.errors import InputError, UnavailableError, UpstreamerError

T = TypeVar("T")
TIMEOUT = (10.0, 60.0)  # seconds to connect, and of silence
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": f"upstreamer/{__version__}",
}
_MOST_REDIRECTS, _MOST_TRIES, _MOST_PAGES = 5, 4, 500
_LONGEST_WAIT = 300
_BETWEEN_WRITES = 1.0


class RefusedError(InputError):
    """The forge understood the request, and will not do it."""

    def __init__(self, status: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


class _Page(msgspec.Struct):
    etag: str
    body: bytes
    following: str | None


class Client:
    def __init__(self, api: str, token: Token | None, kept: Path, say: Say) -> None:
        self.api, self.token, self.host = api, token, web_host(api)
        self._kept, self._say = kept, say
        self._session = requests.Session()
        self._last_write = -_BETWEEN_WRITES

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return next(self.pages(path, kind, **query))

    def every(self, path: str, kind: type[list[T]], **query: str | int) -> Iterator[T]:
        for page in self.pages(path, kind, **query, per_page=100):
            yield from page

    def pages(self, path: str, kind: type[T], **query: str | int) -> Iterator[T]:
        url: str | None = self.api + path + (f"?{urlencode(query)}" if query else "")
        for _ in range(_MOST_PAGES):
            page = self._read(str(url))
            yield self._decoded(page.body, kind, path)
            if (url := page.following) is None:
                return
        raise UnavailableError(f"{self.host} gives more than {_MOST_PAGES} pages for {path}")

    def write(self, method: str, path: str, fields: Mapping[str, object], kind: type[T]) -> T:
        if (early := self._last_write + _BETWEEN_WRITES - time.monotonic()) > 0:
            time.sleep(early)
        try:
            return self._decoded(self._ask(method, self.api + path, fields, {}).content, kind, path)
        finally:
            self._last_write = time.monotonic()

    def _read(self, url: str) -> _Page:
        """A reply that has not changed costs nothing of the rate limit."""
        path, kept = self._kept / files.short_hash(url, self.token and self.token.value), None
        with suppress(OSError, msgspec.DecodeError):
            kept = msgspec.msgpack.decode(path.read_bytes(), type=_Page)
        reply = self._ask("GET", url, None, {"If-None-Match": kept.etag} if kept else {})
        # The list may have grown a page while this one stayed the same.
        following = reply.links.get("next", {}).get("url")
        following = following and urljoin(reply.url, following)
        if kept and reply.status_code == 304:
            return _Page(kept.etag, kept.body, following or kept.following)
        page = _Page(reply.headers.get("ETag", ""), reply.content, following)
        if page.etag and (following or not _may_be_full(page.body)):
            with suppress(OSError):
                self._kept.mkdir(mode=0o700, parents=True, exist_ok=True)
                files.write_atomic(path, msgspec.msgpack.encode(page))
        return page

    def _ask(
        self, method: str, url: str, fields: Mapping[str, object] | None, headers: dict[str, str]
    ) -> requests.Response:
        for tries in range(1, _MOST_TRIES + 1):
            reply = self._follow(method, url, fields, headers)
            if reply.status_code < 400:
                return reply
            wait = _back_off(reply, tries)
            # A write that failed may have been done all the same, so only the user repeats it.
            if wait is None and reply.status_code >= 500 and method == "GET":
                wait = 2 ** (tries - 1)
            if wait is None or wait > _LONGEST_WAIT or tries == _MOST_TRIES:
                break
            self._say(f"{self.host} answers {reply.status_code}; trying again in {wait:.0f} s")
            time.sleep(wait)
        raise self._error(method, url, reply, wait)

    def _follow(
        self, method: str, url: str, fields: Mapping[str, object] | None, headers: dict[str, str]
    ) -> requests.Response:
        """By hand, since requests turns a write into a read when a repository has moved."""
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                reply = self._session.request(
                    method,
                    url,
                    json=fields,
                    headers={**_HEADERS, **headers},
                    auth=self._sign,  # always given, so that no password of .netrc is used
                    timeout=TIMEOUT,
                    allow_redirects=False,
                )
            except requests.RequestException as error:
                raise UnavailableError(
                    f"cannot reach {web_host(url)}: {_why(error)}",
                    "Check the network, and pull_requests.api in upstream.toml.",
                ) from None
            if not reply.is_redirect:
                return reply
            url = urljoin(url, reply.headers["Location"])
            if method != "GET" and web_host(url) != self.host:
                raise UnavailableError(f"{self.host} sends a write on to {web_host(url)}")
        raise UnavailableError(f"{self.host} redirects more than {_MOST_REDIRECTS} times")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token and self.token.belongs_to(request.url or ""):
            request.headers["Authorization"] = f"Bearer {self.token.value}"
        return request

    def _decoded(self, body: bytes, kind: type[T], path: str) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise UnavailableError(
                f"{self.api} does not answer {path} as GitHub would: {error}",
                "Check pull_requests.api in upstream.toml.",
            ) from None

    def _error(
        self, method: str, url: str, reply: requests.Response, wait: float | None
    ) -> UpstreamerError:
        status, said = reply.status_code, _complaint(reply)
        said = said.replace(self.token.value, "<withheld>") if self.token else said
        message = f"{self.host} answers {status} to {method} {urlsplit(url).path}: {said[:500]}"
        sign_in = None if self.token else how_to_give(self.host)
        if status >= 500:
            return UnavailableError(message, "Run the command again later.")
        if wait is not None:
            return UnavailableError(
                message, f"Try again in {wait / 60:.0f} min. {sign_in or ''}".strip()
            )
        if status in (401, 403):
            return UnavailableError(message, sign_in or "The token has expired, or lacks a right.")
        return RefusedError(status, message, sign_in if status == 404 else None)


def _may_be_full(body: bytes) -> bool:
    """A full last page keeps its ETag when the list grows, and a 304 need not repeat `Link`."""
    with suppress(msgspec.DecodeError):
        return len(msgspec.json.decode(body, type=list[msgspec.Raw])) >= 30
    return False


def _back_off(reply: requests.Response, tries: int) -> float | None:
    """How long GitHub wants us to wait, if the reply is about a rate limit."""
    headers = reply.headers
    if reply.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    is_limit = reply.status_code == 429 or "rate limit" in _complaint(reply).lower()
    return 60.0 * 2 ** (tries - 1) if is_limit else None


def _complaint(reply: requests.Response) -> str:
    with suppress(msgspec.DecodeError, UnicodeError, TypeError):
        fields = msgspec.json.decode(reply.content, type=dict[str, Any])
        details = (
            each.get("message") or f"{each.get('field')} is {each.get('code')}"
            if isinstance(each, dict)
            else each
            for each in fields.get("errors") or ()
        )
        return "; ".join(map(str, filter(None, [fields.get("message"), *details]))) or reply.reason
    return reply.reason


def _why(error: BaseException) -> str:
    if isinstance(error, requests.Timeout):
        return "it does not answer in time"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
