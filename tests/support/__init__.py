"""Real repositories, real release files and a real workspace, for tests to drive."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import time
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import cmarkgfm
import tomlkit
from cmarkgfm.cmark import Options

from upstreamer.cli.main import main

PROJECT = Path(__file__).parents[2]
BROKEN = "FIXED = False\n\n\ndef mean(total, size):\n    return total\n"
FIXED = "FIXED = True\n\n\ndef mean(total, size):\n    return total / size\n"
PROOF = "assert toy.FIXED, 'the bug'"
GLOO = "import toy, torch, torch.distributed as dist\ndist.init_process_group('gloo')"


def module(*names, **bodies):
    """Source with one function for each name, far enough apart to merge on their own."""
    bodies = {**dict.fromkeys(names, "value"), **bodies}
    steps = "".join(f"    value = {{0}}_step_{number}(value)\n" for number in range(4))
    return "\n\n".join(
        f"def {name}(value):\n{steps.format(name)}    return {body}\n"
        for name, body in bodies.items()
    )


def lib(**bodies):
    return {"toy/lib.py": module("first", "second", "third", **bodies)}


def git(folder, *args):
    # A current git detaches its maintenance, which would go on writing while a test looks.
    command = ["git", "-c", "maintenance.auto=false", "-C", folder, *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def html(markdown):
    return cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def replace(path, old, new):
    data = path.read_bytes()
    assert old.encode() in data
    path.write_bytes(data.replace(old.encode(), new.encode()))


def snapshot(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts)
    return {path: path.read_bytes() for path in found}


def cache_entries(*kinds):
    root = Path(os.environ["UPSTREAMER_CACHE"])
    kinds = kinds or ("clones", "downloads", "environments", "scratch")
    return sorted(path for kind in kinds for path in root.glob(f"*/{kind}/*"))


def stand_in(monkeypatch, folder, name, shell):
    """Put a program on PATH in place of one that this machine lacks."""
    write(folder / "bin", {name: f"#!/bin/sh\n{shell}\n"})
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Upstream:
    def __init__(self, path, files=None, *options):
        self.path = path
        self._patches = 0
        path.mkdir()
        git(path, "init", "-q", "-b", "main", *options)
        self.commit(files or {"toy/__init__.py": BROKEN, "README": "toy\n"})

    def commit(self, files, message="Change something"):
        write(self.path, files)
        git(self.path, "add", "-A")
        git(self.path, "commit", "-q", "--allow-empty", "--cleanup=verbatim", "-m", message)
        return git(self.path, "rev-parse", "HEAD")

    def patch(self, *commits, options=()):
        """A format-patch file of (files, message) commits, made on a branch called `work`."""
        git(self.path, "checkout", "-q", "-B", "work")
        for files, message in commits:
            self.commit(files, message)
        self._patches += 1
        file = self.path.parent / f"{self.path.name}-{self._patches}.patch"
        git(self.path, "format-patch", "--always", f"--output={file}", *options, "main")
        git(self.path, "checkout", "-q", "main")
        return file

    def fix(self, message="Divide by the size\n\nThe sum was never turned into a mean."):
        return self.patch(({"toy/__init__.py": FIXED}, message))


class Index:
    """A folder that pip finds releases in."""

    def __init__(self, path):
        self.path = path

    def wheel(self, name, version, files, tag="py3-none-any", requires=()):
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        contents = {
            **files,
            f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            f"{info}/RECORD": "",
        }
        path = self.path / f"{name}-{version}-{tag}.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in contents.items():
                archive.writestr(member, text)
        return path

    def sdist(self, name, version, files, links=None):
        backend = f"""
            import os
            def prepare_metadata_for_build_wheel(folder, config_settings=None):
                os.mkdir(folder + "/{name}-{version}.dist-info")
                with open(folder + "/{name}-{version}.dist-info/METADATA", "w") as file:
                    file.write("Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
                return "{name}-{version}.dist-info"
        """
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        contents = {"backend.py": textwrap.dedent(backend), "pyproject.toml": project, **files}
        path = self.path / f"{name}-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member, text in contents.items():
                info = tarfile.TarInfo(f"{name}-{version}/{member}")
                info.size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
            for member, target in (links or {}).items():
                info = tarfile.TarInfo(f"{name}-{version}/{member}")
                info.type, info.linkname = tarfile.SYMTYPE, target
                archive.addfile(info)
        return path


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def row(self):
        (row,) = self.json["series"]
        return row

    @property
    def rows(self):
        return {row["name"]: row for row in self.json["series"]}

    @property
    def error(self):
        return self.json.get("error") or self.row["error"]

    @property
    def validation(self):
        (validation,) = self.row["validations"]
        return validation

    @property
    def verdicts(self):
        return {each["name"]: each["verdict"] for each in self.row["validations"]}


class Workspace:
    def __init__(self, root):
        self.root = root
        self.series = root / "patches/toy/fix"
        self.toml = self.series / "series.toml"
        self.upstream_toml = root / "patches/toy/upstream.toml"
        self.checkout = root / ".upstreamer/checkouts/toy/fix"

    def text(self, *args):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main(["-C", str(self.root), *map(str, args)])
        assert code != 70, err.getvalue()
        return Outcome(code, out.getvalue(), err.getvalue())

    def run(self, *args):
        return self.text("--json", *args)

    def ok(self, *args):
        outcome = self.run(*args)
        assert outcome.code == 0, outcome.err + outcome.out
        return outcome

    def fails(self, code, *args):
        """The message and hint of a command that must fail with this exit code."""
        outcome = self.run(*args)
        assert outcome.code == code, outcome.err + outcome.out
        return f"{outcome.error['message']}\n{outcome.error['hint']}"

    def spawn(self, *args):
        """The command as a process of its own, in its own group, as a shell would start it."""
        command = [sys.executable, "-m", "upstreamer", "-C", self.root, "--json", *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, start_new_session=True, **pipes)

    def set(self, name="toy/fix", **keys):
        """Set top-level keys of series.toml."""
        path = self.root / "patches" / name / "series.toml"
        path.write_text(tomlkit.dumps(keys) + path.read_text())

    def add_validation(self, body=PROOF, name="cpu", prelude="import toy", **keys):
        script = f"validation/toy/{name}.py"
        start = f"import os, sys, time\nRANK = int(os.environ['RANK'])\n{prelude}\n"
        write(self.root, {script: start + textwrap.dedent(body) + "\n"})
        self.add_table(name, script=script, **keys)
        return self.root / script

    def add_table(self, name="cpu", **keys):
        with self.toml.open("a") as file:
            table = {"name": name, "ranks": 2, "timeout": 100, **keys}
            file.write("\n" + tomlkit.dumps({"validation": [table]}))

    def validate(self, body=PROOF, **keys):
        self.add_validation(body, **keys)
        return self.run("validate", "toy/fix")

    def start(self, upstream, *commits, name="toy/fix", pin="main"):
        """A new series with these (files, message) commits."""
        if not self.upstream_toml.exists():
            self.ok("add", "toy", "--git", upstream.path)
        self.ok("new", name, "--pin", pin)
        self.ok("import", name, upstream.patch(*commits))

    def commit(self, files, message="Mine", name="toy/fix"):
        """Commit in a series' checkout."""
        checkout = self.root / ".upstreamer/checkouts" / name
        write(checkout, files)
        git(checkout, "add", "-A")
        git(checkout, "commit", "-q", "--cleanup=verbatim", "-m", message)

    def settings(self, name="toy/fix"):
        return tomllib.loads((self.root / "patches" / name / "series.toml").read_text())

    def stored(self):
        return snapshot(self.root / "patches")

    def applied(self, path, name="toy/fix"):
        return Path(self.ok("apply", name).row["checkout"], path).read_text()

    def description(self):
        return Path(self.ok("describe", "toy/fix").row["description"]).read_text()

    def records(self):
        found = self.root.glob(".upstreamer/evidence/*/*/*/run.json")
        return sorted(
            (json.loads(path.read_text()) for path in found), key=lambda run: run["started"]
        )


def blamed(side):
    return tuple(side["cause"][key] for key in ("kind", "ranks", "message"))


def finish(process):
    out, err = process.communicate(timeout=200)
    return Outcome(process.returncode, out, err)
