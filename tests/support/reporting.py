"""Workspaces to report on, and the three files of a report, parsed."""

import json
import shutil
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from support import FIXED, GLOO, html, write
from upstreamer.evidence import published
from upstreamer.evidence.published import Publication, SyncedPull
from upstreamer.workspace import paths

MARKUP = "</pre></svg>]]><script>x</script><img src=x> \"' {{ 7 * 7 }} | ``` [a](b)"
_HANG = f"""
    os.write(1, {MARKUP.encode()!r} + b"\\x00\\x1b[31m\\xff\\xef\\xbf\\xbe\\n")
    print("rank", RANK, "runs", toy.__file__, "with", sys.executable, "wide" * 200)
    for step in range(5):
        print("loss:", 8 / (step + 1))
        dist.all_reduce(torch.ones(4))
    if RANK != 2 or toy.FIXED:
        dist.all_reduce(torch.ones(4))
    dist.barrier()
    dist.destroy_process_group()
"""


def eventful(ws, upstream):
    """Real runs of toy/fix: rank 2 of 3 hangs the others, and every text holds markup."""
    ws.ok(
        "import", "toy/fix", upstream.patch(({"toy/__init__.py": f"{FIXED}# {MARKUP}\n"}, MARKUP))
    )
    write(ws.series, {"description.md": f"{MARKUP} in {ws.root}/notes.txt\n"})
    ws.add_validation(name="gpu", device="cuda", shows=MARKUP)
    keys = {"fails_with": "hang", "figure": [{"name": "loss"}], "stand_ins": [MARKUP]}
    assert ws.validate(_HANG, prelude=GLOO, ranks=3, **keys).row["result"] == "proven"
    ws.ok("rebase", "--check")
    sync(ws, notes=(MARKUP,))


def copy_series(ws, name):
    for top in ("patches", ".upstreamer/evidence"):
        shutil.copytree(ws.root / top / "toy/fix", ws.root / top / name)
    for path in (ws.root / ".upstreamer/evidence" / name).glob("*/run.json"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "series": name}))


def cpu_run(ws, name="toy/fix"):
    return min((ws.root / ".upstreamer/evidence" / name).glob("2*/"))


def add_run(ws, number, change=lambda _run, _folder: None):
    """The first `cpu` run again, later, and changed by a function."""
    first = cpu_run(ws)
    folder = shutil.copytree(first, first.with_name(f"20261226T000000Z-{number:08x}"))
    run = json.loads((folder / "run.json").read_text())
    run.update(id=folder.name, finished=f"2026-12-26T00:00:{number:02}Z")
    change(run, folder)
    (folder / "run.json").write_text(json.dumps(run))


def sync(ws, **keys):
    pull = {"at": datetime.now(UTC), "number": 7, "url": "https://forge.example/org/toy/pull/7"}
    pull |= {"title": "A fix", "state": "open", "draft": False, "head": "0" * 40, **keys}
    record = Publication(format=1, pull=SyncedPull(**pull))
    published.write(paths.Workspace(ws.root), "toy/fix", record)


class Parsed(HTMLParser):
    """What a reader gets of some HTML: its text without the style sheet, and its elements."""

    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self._texts = source, [], []
        self.feed(source)
        self.text = " ".join("".join(self._texts).split())
        self.tags = {tag for tag, _ in self.elements}
        self.links = {found["href"] for _, found in self.elements if "href" in found}

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem != "style":
            self._texts.append(data)


class Report:
    def __init__(self, ws, *args, code=0):
        self.outcome = ws.run("report", *args)
        assert self.outcome.code == code, self.outcome.err
        paths = [Path(self.outcome.json[key]) for key in ("html", "markdown", "junit")]
        self.path, self.sources = paths[0], [path.read_text() for path in paths]
        self.page = Parsed(self.sources[0])
        self.summary = Parsed(html(self.sources[1]))
        self.junit = ElementTree.parse(paths[2]).getroot()
        self.texts = [self.page.text, self.summary.text, " ".join(self.junit.itertext())]

    def cases(self, name="toy/fix"):
        """How each of a series' JUnit cases ended."""
        return {
            case.get("name"): next((each.tag for each in case if each.tag != "system-out"), "pass")
            for case in self.junit.find(f"testsuite[@name='{name}']").iter("testcase")
        }

    def everywhere(self, text):
        return [text in each for each in self.texts] == [True] * 3

    @property
    def looks_good(self):
        """Whether any format has a mark of success."""
        classes = (found.get("class", "") for _, found in self.page.elements)
        passes = ("pass" in self.cases(suite.get("name")).values() for suite in self.junit)
        return "badge good" in classes or "✅" in self.summary.text or any(passes)
