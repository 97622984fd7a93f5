"""HTTP as GitHub asks for it: paging, ETags, redirects and rate limits."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from upstreamer import __version__
from upstreamer.base import files, jsontext, seals
from upstreamer.base.errors import InputError, UnavailableError, UpstreamerError
from upstreamer.base.locks import Say
from upstreamer.harness.shared import trace
from upstreamer.publish.forge.address import web_host
from upstreamer.publish.forge.token import Token, how_to_sign_in

T = TypeVar("T")
TIMEOUT = (10.0, 60.0)  # seconds to connect, and of silence
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": f"upstreamer/{__version__}",
}
# A write that failed may have been done all the same, so only the user repeats one.
_RETRY_FAILED_READS = Retry(
    total=3,
    connect=0,
    read=False,
    other=0,
    allowed_methods=["GET"],
    status_forcelist=range(500, 600),
    backoff_factor=1,
    raise_on_status=False,
    respect_retry_after_header=False,  # it may ask for hours; see `_rate_limit_wait`
)
_MOST_REDIRECTS, _MOST_WAITS, _MOST_PAGES = 5, 3, 500
_LONGEST_WAIT, _BETWEEN_WRITES = 300, 1.0  # seconds
_SMALLEST_PAGE = 30


class NotFoundError(InputError):
    """The forge answered 404."""


class _Page(msgspec.Struct):
    etag: str
    body: bytes
    following: str | None


class Client:
    def __init__(self, api: str, token: Token | None, cache: Path, say: Say) -> None:
        self.api, self.token, self.host = api, token, web_host(api)
        self._cache, self._say = cache, say
        self._last_write = -_BETWEEN_WRITES
        self._session = requests.Session()
        self._session.headers.update(_HEADERS)
        self._session.auth = self._sign  # always set, so that no password of .netrc is used
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRY_FAILED_READS))

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return next(self.pages(path, kind, **query))

    def header(self, path: str, name: str) -> str | None:
        """One header of a fresh reply. It can change while the body and its ETag do not."""
        return self._ask("GET", self.api + path).headers.get(name)

    def items(self, path: str, kind: type[list[T]], **query: str | int) -> list[T]:
        return [item for page in self.pages(path, kind, **query, per_page=100) for item in page]

    def pages(self, path: str, kind: type[T], **query: str | int) -> Iterator[T]:
        url = self.api + path + (f"?{urlencode(query)}" if query else "")
        for _ in range(_MOST_PAGES):
            page = self._read(url)
            yield self._decode(page.body, kind, path)
            if page.following is None:
                return
            url = page.following
        raise UnavailableError(f"{self.host} gives more than {_MOST_PAGES} pages for {path}")

    def write(self, method: str, path: str, fields: Mapping[str, object], kind: type[T]) -> T:
        if (too_early := self._last_write + _BETWEEN_WRITES - time.monotonic()) > 0:
            time.sleep(too_early)
        try:
            return self._decode(self._ask(method, self.api + path, json=fields).content, kind, path)
        finally:
            self._last_write = time.monotonic()

    def _read(self, url: str) -> _Page:
        """Replies are cached by ETag, since an unchanged one costs nothing of the rate limit."""
        file, cached = self._cache / files.short_hash(url, self.token and self.token.value), None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            cached = msgspec.msgpack.decode(seals.without_checksum(file.read_bytes()), type=_Page)
        reply = self._ask("GET", url, headers={"If-None-Match": cached.etag} if cached else {})
        following = reply.links.get("next", {}).get("url")
        following = following and urljoin(reply.url, following)
        if cached and reply.status_code == 304:
            return _Page(cached.etag, cached.body, following or cached.following)
        page = _Page(reply.headers.get("ETag", ""), reply.content, following)
        # A full last page keeps its ETag when the list grows, and a 304 need not repeat `Link`.
        if page.etag and (following or _length_of_list(page.body) < _SMALLEST_PAGE):
            with suppress(OSError):
                self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
                files.write_atomic(file, seals.with_checksum(msgspec.msgpack.encode(page)))
        return page

    def _ask(self, method: str, url: str, **options: Any) -> requests.Response:
        waits = 0
        while not (reply := self._follow_redirects(method, url, **options)).ok:
            wait = _rate_limit_wait(reply, waits)
            if wait is None or wait > _LONGEST_WAIT or waits == _MOST_WAITS:
                raise self._error(f"{method} {urlsplit(url).path}", reply, wait)
            self._say(f"{self.host} answers {reply.status_code}; trying again in {wait:.0f} s")
            time.sleep(wait)
            waits += 1
        return reply

    def _follow_redirects(self, method: str, url: str, **options: Any) -> requests.Response:
        """requests would turn a write into a read when a repository has moved."""
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                with trace.timed("request", [method, url]) as ending:
                    reply = self._session.request(
                        method, url, timeout=TIMEOUT, allow_redirects=False, **options
                    )
                    ending.text = f"status {reply.status_code}"
            except requests.RequestException as error:
                hint = "Check the network, and pull_requests.api in upstream.toml."
                raise UnavailableError(
                    f"cannot reach {web_host(url)}: {_why(error)}", hint
                ) from None
            if not reply.is_redirect:
                return reply
            url = urljoin(url, reply.headers["Location"])
            if method != "GET" and web_host(url) != self.host:
                raise UnavailableError(f"{self.host} sends a write on to {web_host(url)}")
        raise UnavailableError(f"{self.host} redirects more than {_MOST_REDIRECTS} times")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token and self.token.may_go_to(request.url or ""):
            request.headers["Authorization"] = f"Bearer {self.token.value}"
        return request

    def _decode(self, body: bytes, kind: type[T], path: str) -> T:
        try:
            return jsontext.decode(body, kind)
        except msgspec.DecodeError as error:
            message = f"{self.api} does not answer {path} as GitHub would: {error}"
            raise UnavailableError(message, "Check pull_requests.api in upstream.toml.") from None

    def _error(self, request: str, reply: requests.Response, wait: float | None) -> UpstreamerError:
        status, complaint = reply.status_code, _complaint(reply)
        complaint = complaint.replace(self.token.value, "<withheld>") if self.token else complaint
        message = f"{self.host} answers {status} to {request}: {complaint[:500]}"
        sign_in = None if self.token else how_to_sign_in(self.host)
        if status >= 500:
            return UnavailableError(message, "Run the command again later.")
        if wait is not None:
            hint = f"Try again in {wait / 60:.0f} min. {sign_in or ''}"
            return UnavailableError(message, hint.strip())
        if status in (401, 403):
            return UnavailableError(message, sign_in or "The token has expired, or lacks a right.")
        return NotFoundError(message, sign_in) if status == 404 else InputError(message)


def _length_of_list(body: bytes) -> int:
    with suppress(msgspec.DecodeError):
        return len(jsontext.decode(body, list[msgspec.Raw]))
    return 0


def _rate_limit_wait(reply: requests.Response, earlier_waits: int) -> float | None:
    """The seconds that GitHub wants us to wait, or None if the reply is about no rate limit."""
    headers = reply.headers
    if reply.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    is_limit = reply.status_code == 429 or "rate limit" in _complaint(reply).lower()
    return 60.0 * 2**earlier_waits if is_limit else None


def _complaint(reply: requests.Response) -> str:
    with suppress(msgspec.DecodeError, TypeError):
        fields = jsontext.decode(reply.content, dict[str, Any])
        details = (
            error.get("message") or f"{error.get('field')} is {error.get('code')}"
            if isinstance(error, dict)
            else error
            for error in fields.get("errors") or ()
        )
        return "; ".join(map(str, filter(None, [fields.get("message"), *details]))) or reply.reason
    return reply.reason


def _why(error: BaseException) -> str:
    if isinstance(error, requests.Timeout):
        return "it does not answer in time"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
