import pytest

from upstreamer.base.pull_links import PullLink, parse_pull_link


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (7, PullLink(7)),
        ("#7", PullLink(7)),
        ("https://www.GitHub.com/a/b/pull/7/files", PullLink(7, "github.com", "a/b")),
        ("http://example.org:3000/git/a/b/pulls/7.patch", PullLink(7, "example.org:3000", "a/b")),
        ("https://example.org/a/b/issues/7", None),
        ("https://me:word@example.org/a/b/pull/7", None),
        ("7.1", None),
        (None, None),
    ],
)
def test_a_pull_request_is_named_by_its_url_or_its_number(link, expected):
    assert parse_pull_link(link) == expected
