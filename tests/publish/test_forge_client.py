"""The HTTP client, against small servers on loopback that answer as they are told."""

import json
import threading
import time
from contextlib import ExitStack

import pytest

from support.forges.web import serving
from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.harness.shared import trace
from upstreamer.publish.forge import client, token
from upstreamer.publish.forge.address import address_of
from upstreamer.workspace.conventions import Conventions

OK = (200, {}, b"[1]")


@pytest.fixture
def waits(monkeypatch):
    found = []
    monkeypatch.setattr(client.time, "sleep", found.append)
    return found


@pytest.fixture
def scripted(tmp_path, waits):
    """Starts a server with these replies. Gives a client of it, and the requests that it gets."""
    with ExitStack() as stack:

        def start(*replies):
            asked, left = [], iter(replies)
            url = stack.enter_context(
                serving(lambda request: (asked.append(request), next(left))[1])
            )
            own = token.Token(url.removeprefix("http://"), "s3cret-value")
            return client.Client(url, own, tmp_path / "kept", print), asked

        yield start


def test_a_limit_is_waited_out_by_retry_after_then_the_reset_then_a_minute(scripted, waits):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 200}
    secondary = (403, {}, b'{"message": "You have exceeded a secondary rate limit"}')
    api, _ = scripted(secondary, (429, {"retry-after": 7, **spent}, b""), (403, spent, b""), OK)
    assert api.get("/x", list[int]) == [1]
    assert waits[:2] == [60, 7]
    assert 100 < waits[2] <= 201


def test_a_long_limit_or_a_refusal_ends_at_once_and_never_shows_the_token(scripted, waits):
    refusal = json.dumps({"message": "No s3cret-value", "errors": [{"message": "why"}]}).encode()
    api, _ = scripted((429, {"retry-after": 3600}, b""), (403, {}, refusal), (200, {}, b"<html>"))
    with pytest.raises(UnavailableError) as error:
        api.get("/x", list[int])
    assert "60 min" in error.value.hint
    with pytest.raises(UnavailableError, match="No <withheld>; why"):
        api.get("/x", list[int])
    with pytest.raises(UnavailableError, match="as GitHub would"):
        api.get("/x", list[int])
    assert waits == []


def test_a_read_is_tried_again_but_a_write_is_not_and_writes_are_spaced(
    scripted, waits, monkeypatch
):
    monkeypatch.setattr(client.time, "monotonic", lambda: 100.0)
    failure = (502, {}, b"")
    api, asked = scripted(failure, failure, OK, failure, OK)
    assert api.get("/x", list[int]) == [1]
    with pytest.raises(UnavailableError, match="502"):
        api.write("POST", "/x", {}, list[int])
    api.write("POST", "/x", {}, list[int])
    assert (len(asked), waits) == (5, [2, 1.0])


def test_the_token_follows_no_redirect_or_link_to_another_host(scripted, tmp_path):
    (tmp_path / "home/.netrc").write_text("default login me password other")
    other, elsewhere = scripted(OK, OK)
    away = {"Location": f"{other.api}/y"}
    link = {"Link": f'<{other.api}/z>; rel="next"'}
    api, asked = scripted((301, away, b""), (200, link, b"[0]"), (307, away, b""))
    assert api.get("/x", list[int]) == [1]
    assert list(api.items("/x", list[int])) == [0, 1]
    with pytest.raises(UnavailableError, match="sends a write on"):
        api.write("POST", "/x", {}, list[int])
    assert [each.headers["Authorization"] for each in elsewhere] == [None, None]
    assert {each.headers["Authorization"] for each in asked} == {"Bearer s3cret-value"}
    assert api.token.git_settings(f"{other.api}/a/b.git") == {}


def test_the_verbose_log_has_each_request_and_its_answer(scripted):
    (api, _), lines = scripted(OK), []
    with trace.logging_to(trace.Log(lines.append, list)):
        api.get("/x", list[int])
    assert lines[0].endswith(f"request: GET {api.api}/x")
    assert "request: status 200 after" in lines[1]


def test_a_redirected_write_stays_a_write(scripted):
    api, asked = scripted((301, {"Location": "/new"}, b""), OK)
    api.write("PATCH", "/old", {"a": 1}, list[int])
    assert (asked[1].method, asked[1].target, asked[1].data) == ("PATCH", "/new", b'{"a": 1}')


def test_a_server_that_says_nothing_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", (5, 0.05))
    over = threading.Event()
    with serving(lambda request: over.wait() and None) as url:
        with pytest.raises(UnavailableError, match="in time"):
            client.Client(url, None, tmp_path, print).get("/x", list[int])
        over.set()


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://github.com/a/b.git", "https://api.github.com"),
        ("git@github.com:a/b", "https://api.github.com"),
        ("ssh://git@git.example.org:2222/a/b.git/", "https://git.example.org/api/v3"),
        ("https://me:pw@git.example.org:8443/a/b", "https://git.example.org:8443/api/v3"),
    ],
)
def test_the_address_comes_from_the_git_url(url, api):
    address = address_of("toy", url, Conventions())
    assert (address.api, address.repository) == (api, "a/b")
    assert address.locate(f"https://{address.host}/c/d/pull/7/files") == ("c/d", 7)
    with pytest.raises(InputError, match="is not on"):
        address.locate("https://other.example.org/a/b/pull/7")
    with pytest.raises(InputError, match="names no repository"):
        address_of("toy", "/srv/a/b", Conventions())


def test_a_variables_token_may_go_to_one_host_and_needs_encryption(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("GH_TOKEN", "second")
    assert token.find_token("github.com").value == "second"
    monkeypatch.setenv("GITHUB_TOKEN", "first")
    found = token.find_token("github.com")
    assert (found.value, token.find_token("git.example.org")) == ("first", None)
    urls = ("https://api.github.com/x", "http://github.com/x", "https://github.com.example.org/")
    assert [found.may_go_to(each) for each in urls] == [True, False, False]
    monkeypatch.setenv("GH_HOST", "git.example.org")
    assert (token.find_token("git.example.org").value, token.find_token("github.com")) == (
        "first",
        None,
    )
