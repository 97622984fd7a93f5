"""Moving runs between workspaces."""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import replace, snapshot, write
from support.recorded import (
    BUNDLE,
    HELPER,
    REAL,
    RUNS,
    SKIPPED,
    add_gpu_run,
    add_run,
    bare,
    stored,
    with_runs,
)
from upstreamer.evidence import bundle

RECORD, LOG = f"toy/fix/{REAL}/run.json", f"toy/fix/{REAL}/before/rank-0.log"


@pytest.fixture
def here(tmp_path):
    return with_runs(tmp_path / "laptop")


@pytest.fixture
def there(tmp_path):
    return bare(tmp_path / "cluster")


def move(source, target):
    source.ok("evidence", "export", "toy/fix", "-o", "runs.tar.gz")
    return target.ok("evidence", "import", "runs.tar.gz").row


def test_one_description_joins_cpu_runs_from_here_and_gpu_runs_from_there(here, there):
    add_gpu_run(there, "gpu-run", days=9999, field_of_a_later_release=[1])
    rendered = Path(here.ok("describe", "toy/fix").row["description"])
    assert "H100" not in rendered.read_text()
    assert "local paths" in there.ok("evidence", "export", "-o", "runs.tar.gz").err
    line = [sys.executable, "-X", "importtime", "-m", "upstreamer", "-C", here.root]
    done = subprocess.run(
        [*line, "evidence", "import", "runs.tar.gz"],
        capture_output=True,
        text=True,
        env={**os.environ, "PATH": ""},
    )
    assert "gpu-run  gpu  fixed  current" in done.stdout
    assert not {"torch", "git"} & set(done.stderr.split())
    assert not rendered.exists()
    assert stored(there).items() <= stored(here).items()
    assert here.ok("status").verdicts == {"cpu": "fixed", "gpu": "fixed"}
    text = here.description()
    assert all(each in text for each in ("2 ranks on CPU", "2 ranks on CUDA", "NVIDIA H100"))

    before = snapshot(here.root)
    assert move(there, here)["imported"] == []
    assert snapshot(here.root) == before


def test_a_skipped_run_hides_no_real_one_from_either_side(here, there):
    add_gpu_run(there, "red", days=1, red=True, overrides={"ranks": 4})
    assert move(there, here)["result"] == "failed"
    assert "gpu [--ranks 4]  still-failing" in here.text("evidence", "list").out
    add_run(here, "later", like=SKIPPED)
    assert move(here, there)["result"] == "failed"
    write(there.root, {"validation/toy/gpu.py": "changed"})
    assert there.ok("status").verdicts["gpu"] == "still-failing"


def test_validating_without_the_devices_reports_what_ran_elsewhere(ws):
    assert ws.validate(device="cuda").code == 4
    (skipped,) = ws.records()
    add_run(ws, "red", red=True, inputs=skipped["inputs"], overrides={"ranks": 4})
    assert ws.run("validate").verdicts == {"cpu": "still-failing"}


def test_an_export_has_the_red_and_the_stale_runs_and_import_says_which_are_stale(here, there):
    add_run(here, "red", red=True)
    add_run(here, "other", inputs={"files": {HELPER: "0" * 64}})
    row = move(here, there)
    assert row["result"] == "failed"
    assert {run["id"]: run["changed"] for run in row["runs"]} == {
        REAL: [],
        SKIPPED: [],
        "red": [],
        "other": [f"the helper {HELPER} changed"],
    }


def test_an_export_that_cannot_be_whole_writes_nothing(here, there, monkeypatch):
    export = ("evidence", "export", "toy/fix", "-o", "out")
    assert "no evidence yet" in there.fails(1, *export)
    with monkeypatch.context() as patched:
        patched.setattr(bundle, "MOST_BYTES", 100)
        assert "too large" in here.fails(2, *export)
    (link := here.root / RUNS / REAL / "more").symlink_to(here.toml)
    assert "is a link" in here.fails(2, *export)
    link.unlink()
    write(here.root / ".upstreamer/evidence", {LOG: "edited"})
    assert "damaged" in here.fails(2, *export)
    assert not Path("out").exists()


def members():
    with tarfile.open(BUNDLE) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def packed(files, **headers):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            for key, value in headers.items() if name == LOG else ():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def with_text(old, new):
    """In the manifest and in the members' names."""
    files = {name.replace(old, new): data for name, data in members().items()}
    assert old.encode() in files["bundle.json"]
    return packed(
        {**files, "bundle.json": files["bundle.json"].replace(old.encode(), new.encode())}
    )


def with_record(old, new):
    """With a manifest that agrees, so that only the record is wrong."""
    files = members()
    files[RECORD] = data = files[RECORD].replace(old.encode(), new.encode())
    manifest = json.loads(files["bundle.json"])
    entry = manifest["runs"][0]["files"][-1]
    entry.update(size=len(data), sha256=hashlib.sha256(data).hexdigest())
    return packed({**files, "bundle.json": json.dumps(manifest).encode()})


BAD = {
    "empty": (lambda: b"", "not a bundle"),
    "text": (lambda: b"hello", "not a bundle"),
    "cut short": (lambda: BUNDLE.read_bytes()[:-4], "damaged"),
    "wrong sum": (lambda: BUNDLE.read_bytes()[:-8] + bytes(8), "damaged"),
    "two in one": (lambda: BUNDLE.read_bytes() * 2, "follows its last file"),
    "endless": (lambda: BUNDLE.read_bytes() + gzip.compress(bytes(2 << 20)), "too large"),
    "edited log": (lambda: packed({**members(), LOG: members()[LOG].upper()}), "wrong sha256"),
    "lost run": (lambda: packed(dict(list(members().items())[:-1])), "lacks toy/fix/"),
    "unlisted": (lambda: packed({**members(), "../x": b""}), "does not list"),
    "link": (lambda: packed(members(), type=tarfile.SYMTYPE, linkname="../x"), "is a link"),
    "long header": (lambda: packed(members(), pax_headers={"a": "a" * 9999}), "too large"),
    "oversized": (lambda: with_text('"size": 0', f'"size": {1 << 40}'), "too large"),
    "newer": (lambda: with_text('"format": 1', '"format": 2'), "needs a newer upstreamer"),
    "path": (lambda: with_text("before/", "../../"), "unsafe name"),
    "twice": (lambda: with_text("before/", "after/"), "twice"),
    "id": (lambda: with_text(REAL, ".."), "not a valid run name"),
    "series": (lambda: with_text("toy/fix", "../fix"), "not a valid upstream name"),
    "unknown series": (lambda: with_text("toy/fix", "toy/other"), "no such series"),
    "newer run": (lambda: with_record('"format": 1', '"format": 2'), "needs a newer upstreamer"),
    "broken run": (lambda: with_record('"pairs"', "pairs"), "damaged"),
    "other id": (lambda: with_record(REAL, "other"), "that of 'other'"),
    "log name": (lambda: with_record("before/rank-0", "../rank-0"), "its log '../rank-0.log'"),
    "helper": (lambda: with_record(HELPER, "../helper.py"), "relative path"),
    "time": (lambda: with_record('Z",', '",'), "time zone"),
    "places": (lambda: with_record('"/example/home"', '"CPU"'), "places"),
    "settings": (lambda: with_record('"ranks": 2', '"ranks": 0'), "settings"),
    "override": (lambda: with_record('"places"', '"overrides":{"stall":""},"places"'), "settings"),
    "overrides": (lambda: with_record('"places"', '"overrides": {"a": 1}, "places"'), "settings"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bundle_is_refused_and_nothing_changes(there, tmp_path, case):
    make, cause = BAD[case]
    Path("bad").write_bytes(make())
    before = sorted(tmp_path.rglob("*")), snapshot(tmp_path)
    assert cause in there.fails(2, "evidence", "import", "bad")
    assert (sorted(tmp_path.rglob("*")), snapshot(tmp_path)) == before


def test_a_run_that_is_here_with_other_content_refuses_the_whole_bundle(here):
    shutil.rmtree(here.root / RUNS / REAL)
    replace(here.root / RUNS / SKIPPED / "run.json", '"cores": 2', '"cores": 4')
    before = snapshot(here.root)
    assert "other content" in here.fails(2, "evidence", "import", BUNDLE)
    assert snapshot(here.root) == before


def test_an_import_that_is_cut_short_shows_no_part_of_a_pool(here, there, monkeypatch):
    add_run(here, "red", red=True)
    here.ok("evidence", "export", "-o", "runs.tar.gz")
    rename = Path.rename

    def full_disk(path, target):
        if target.name == "red":
            raise OSError("no room")
        return rename(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "rename", full_disk)
        there.fails(4, "evidence", "import", "runs.tar.gz")
    assert (there.root / RUNS / REAL).is_dir()
    assert there.ok("status").verdicts == {"cpu": None, "gpu": None}
    assert move(here, there)["result"] == "failed"
    assert stored(there) == stored(here)
