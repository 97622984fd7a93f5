"""The manual's links lead somewhere, and the messages that it explains exist."""

import ast
import re

import pytest

from support import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
TROUBLES = (PROJECT / "docs/troubleshooting.md").read_text()
MESSAGES = re.findall(r"`(.+?)`", "\n".join(re.findall(r"(?m)^\| (`.*?) \|", TROUBLES)))


def without_code(page):
    return re.sub(r"(?ms)^(`{3,}).*?^\1", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_code(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_every_link_has_its_page_and_heading(page):
    broken = [
        (target, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_troubleshooting_quotes_messages_that_the_source_has():
    modules = (ast.parse(path.read_text()) for path in (PROJECT / "tooling").rglob("*.py"))
    nodes = (node for module in modules for node in ast.walk(module))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    assert MESSAGES
    assert [message for message in MESSAGES if message not in strings] == []
