"""Descriptions in an upstream's own form: its headings, its boxes and its title."""

import re
import shutil
import tomllib
from collections import defaultdict

import pytest
import tomlkit

from support import FIXED, PROJECT, html, write
from upstreamer.describe.form import fill

FORM = """\
<!-- Thank you!
- [ ] Hidden in a comment
-->
## Overview

Closes #

## Kind

- [x] New feature
- [ ] Bug fix
- [ ] Bug fix that breaks nothing

## How was it tested?

Locally:
```
```

On GPUs:
```
```

## Checklist

* [ ] Added new tests
* [ ] Read the guide
* [ ] Read the licence
"""


def headings(text, level="h[12]"):
    return re.findall(rf"<{level}>(.*?)</", html(text))


def ticked(text):
    return re.findall(r'checked="" disabled="" /> (.*?)</li>', html(text))


def with_form(empty, upstream, files=()):
    upstream.commit({".github/pull_request_template.md": FORM.replace("\n", "\r\n")})
    empty.start(upstream, ({"toy/__init__.py": FIXED, **dict(files)}, "Divide"))
    return empty


NEURON_HEADINGS = ["Description", "Related Issue", "Motivation and Context", "Type of Change"]
SHIPPED_HEADINGS = {
    "torchtitan": ["Divide by the size", "Summary", "Test plan", "Numerics and performance"],
    "torchrec": ["Divide by the size", "Summary", "Test Plan"],
    "thunder": ["Divide by the size", "Before submitting", "What does this PR do?", "Validation"],
    "mcore-bridge": ["[bugfix] Divide by the size", "Summary", "Testing"],
    "neuron": ["fix: Divide by the size", *NEURON_HEADINGS, "Testing", "Checklist"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED_HEADINGS)
def test_each_shipped_upstream_has_its_headings_and_its_title_habit(ws, name):
    ws.validate(ranks=1)
    table = tomllib.loads((PROJECT / f"patches/{name}/upstream.toml").read_text())
    conventions = tomlkit.dumps({"pull_requests": table["pull_requests"]})
    ws.upstream_toml.write_text(ws.upstream_toml.read_text() + conventions)
    text = ws.description()
    assert headings(text) == SHIPPED_HEADINGS[name]
    assert "AssertionError: the bug" in html(text).split("<details>")[0]
    if name == "neuron":
        assert "Nothing was run on Neuron hardware." in text
        assert ticked(text) == ["Bug fix"]


@pytest.mark.slow
def test_the_template_at_the_pin_is_filled_and_a_box_needs_evidence_or_the_author(empty, upstream):
    ws = with_form(empty, upstream, {"tests/test_mean.py": "def test_mean():\n    assert 1\n"})
    prose = "# Title\n\nThe sum.\n\n## Kind\n\nSmall.\n\n```\n## Checklist\n```\n"
    write(ws.series, {"description.md": prose})
    ws.set(issues=["7"], ticked=["the guide", "Read", "absent"])
    ws.add_validation(name="gpu", device="cuda")
    ws.validate(ranks=1)
    text = ws.description()
    assert headings(text) == ["Title", "Overview", "Kind", "How was it tested?", "Checklist"]
    assert ticked(text) == ["Bug fix", "Added new tests", "Read the guide"]
    assert "The sum.\n\nIssues: #7\n\n## Kind" in text
    assert "Small.\n\n```\n## Checklist\n```\n\n## How" in text
    assert re.search(
        r"Locally:\s+```\w*\n\$ .*cpu\.py\n# 1 rank on CPU\. Without this change: fails\.", text
    )
    assert re.search(r"On GPUs:\s+```\w*\nNothing was run on a GPU\.", text)
    assert not re.search("Hidden|Closes", text)
    said = ws.ok("describe", "toy/fix").err
    assert "'Read' is in 2 boxes" in said
    assert "'absent' is in 0 boxes" in said

    shutil.rmtree(ws.root.parent / "cache")
    ws.ok("apply", "toy/fix")
    shutil.rmtree(ws.root.parent / "cache")
    assert ws.description() == text


def test_no_box_is_ticked_for_a_series_that_is_not_proven(empty, upstream):
    ws = with_form(empty, upstream)
    ws.validate(device="cuda")
    text = ws.description()
    assert ticked(text) == []
    assert text.split("\n")[2].startswith("> **Unproven.**")


def test_the_form_follows_the_pin_and_the_workspaces_own_wins(empty, upstream):
    ws = with_form(empty, upstream)
    ws.validate(device="cuda")
    upstream.commit({".github/pull_request_template.md": "## Purpose\n\n## Tests\n"})
    assert "Overview" in headings(ws.description())
    ws.ok("rebase")
    ws.run("validate")
    assert headings(ws.description()) == ["Divide", "Purpose", "Tests"]
    write(ws.root, {"templates/upstreams/toy.md.j2": "## Summary of {{ series.name }}\n"})
    assert headings(ws.description()) == ["Divide", "Summary of toy/fix", "Validation"]

    with ws.upstream_toml.open("a") as file:
        file.write('[pull_requests]\ntemplate = "torchrek"\n')
    (ws.root / "templates/upstreams/toy.md.j2").unlink()
    assert "torchrec" in ws.fails(2, "describe", "toy/fix")


@pytest.mark.slow
def test_mentions_and_numbers_from_a_run_are_only_ever_code(ws):
    test = """
        import pytest, toy

        @pytest.mark.parametrize("case", ["@team #12 | `<i>`"])
        def test_mean(case):
            print("cc @team, fixes #12")
            assert toy.FIXED, "ask @team about #12"
    """
    write(ws.root, {"validation/toy/test_it.py": re.sub(r"(?m)^ {8}", "", test)})
    ws.add_table(pytest=["validation/toy/test_it.py"], ranks=1)
    ws.ok("validate")
    page = html(ws.description())
    assert page.count("@team") >= 3
    assert not re.search("@team|#12|<i>", re.sub(r"(?s)<code.*?</code>", "", page))


@pytest.mark.parametrize("key", ["title = '('", "api = 'ftp://x'", "repository = 'a'", "lint = 1"])
def test_a_bad_convention_is_named(ws, key):
    with ws.upstream_toml.open("a") as file:
        file.write(f"[pull_requests]\n{key}\n")
    assert key.split()[0] in ws.fails(2, "describe", "toy/fix")


def test_prose_neither_ticks_the_forms_boxes_nor_is_contradicted_by_it(ws):
    form = "## Types of changes\n\n## Description\n\n## Issue\n\n## Checklist\n\n"
    boxes = "- [ ] Read it\n- [ ] Yes\n- [ ] Yes\n"
    write(ws.root, {"templates/upstreams/toy.md.j2": form + boxes})
    write(ws.series, {"description.md": "Fixes #12.\n\n## Checklist\n\n- [x] Read it\n"})
    ws.set(ticked=["Yes"])
    ws.validate(device="cuda")
    text = ws.description()
    assert "## Description\n\nFixes #12.\n\n## Issue\n\nSee the description." in text
    assert text.endswith(f"## Checklist\n\n{boxes}")
    assert "description.md ticks 'Read it'" in ws.ok("describe", "toy/fix").err


@pytest.mark.parametrize(
    ("label", "device"),
    [
        ("Locally, on a GPU:", "cuda"),
        ("On Trainium, with no mocks:", "neuron"),
        ("Here (no Neuron device):", "cpu"),
        ("Without a GPU:", "cpu"),
    ],
)
def test_a_code_block_gets_the_runs_of_the_device_that_it_asks_about(label, device):
    filled = fill(f"## Tests\n\n{label}\n```\n```\n", defaultdict(str), (), lambda asked: asked)
    assert f"```text\n{device}\n```" in filled


def test_a_template_that_drops_the_ai_statement_ticks_no_box_and_passes_no_check(ws):
    write(ws.root, {"templates/upstreams/toy.md.j2": "- [ ] Stated whether an AI model helped\n"})
    ws.set(ai_assisted=True, related=["https://example.org/Some-AI/toy/pull/1"])
    ws.validate(device="cuda")
    assert len(ticked(ws.description())) == 1
    silent = '{% extends "packaged/description.md.j2" %}{% block disclosure %}{% endblock %}'
    write(ws.root, {"templates/description.md.j2": silent})
    assert ticked(ws.description()) == []
    check = ("describe", "toy/fix", "--check", "--allow-unproven")
    assert "leaves that out" in ws.ok(*check).err
    with ws.upstream_toml.open("a") as file:
        file.write("[pull_requests]\nneeds_ai_statement = true\n")
    assert "leaves it out" in ws.fails(1, *check)
