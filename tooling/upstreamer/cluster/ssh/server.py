"""At the far end: answers the calls of one connection. A job is given by its folder.

All that it knows of a job is in that folder, so another connection can take over at any time.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, get_type_hints

from upstreamer.base import files
from upstreamer.base.errors import EXPECTED_ERRORS, explained
from upstreamer.cluster import slurm
from upstreamer.cluster.here import Here
from upstreamer.cluster.job_folder import JobFolder
from upstreamer.cluster.profile import Profile
from upstreamer.cluster.site import Cluster, JobStatus, News
from upstreamer.cluster.ssh import bootstrap, wire
from upstreamer.cluster.ssh.order import Order
from upstreamer.cluster.ssh.prepare import Preparation
from upstreamer.cluster.ssh.sent_files import SentFile
from upstreamer.cluster.ssh.wire import Answer, Call, Failure, FarRun, FarStatus
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.messages import Tail
from upstreamer.validate.runner import RunOptions
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs


class Server:
    def __init__(self) -> None:
        self._here = Here(Path.cwd())
        self._preparer_logs: dict[str, Tail] = {}

    def open(self, profile: Profile) -> Cluster:
        cluster = self._here.open(profile)
        usual = "python3" if shutil.which("python3") else os.path.realpath(sys.executable)
        return replace(cluster, python=cluster.python or usual)

    def options_for(self, on: Cluster, options: RunOptions, needs: Needs) -> list[RunOptions]:
        python = options.python and os.path.expandvars(options.python)
        more = tuple(map(os.path.expandvars, options.more_pythons))
        return self._here.options_for(on, replace(options, python=python, more_pythons=more), needs)

    def open_repository(self, shared: str, upstream: str, hashing: str) -> tuple[str, set[str]]:
        """The repository for the trees that are sent of an upstream, and the commits in it."""
        cache = Cache(lambda message: None, Path(shared))
        path = cache.clones / f"{upstream}-sent-{hashing}.git"
        with cache.lock(path.name, "the clone"):
            if not path.is_dir():
                with files.staged(path) as folder:
                    Repository.create(folder, hashing)
        listing = Repository(path).git("for-each-ref", "--format=%(objectname)")
        return str(path), set(listing.text.split())

    def add_commits(self, path: str, commits: set[str], pack: bytes) -> None:
        repository = Repository(Path(path))
        repository.git("index-pack", "--stdin", stdin=pack)
        for commit in commits:
            repository.git("update-ref", f"refs/sent/{commit}", commit)

    def receive(self, order: Order, sent_files: list[SentFile]) -> None:
        """Unpack a job and start it, unless it has arrived before, over a connection that broke."""
        folder = Path(order.job.folder)
        try:
            with files.staged(folder) as staged:
                staged.chmod(0o700)
                (copy := JobFolder(staged).workspace).mkdir()
                for file in sent_files:
                    file.write(copy)
                Preparation(staged).order.write_bytes(wire.raw(order))
        except OSError:
            if not folder.is_dir():
                raise
        else:
            Preparation(folder).start()

    def look(self, folders: list[str]) -> list[FarStatus]:
        preparations = [Preparation(Path(folder)) for folder in folders]
        early = [_status_before_queue(preparation) for preparation in preparations]
        queued = (p.job for p, status in zip(preparations, early, strict=True) if status is None)
        later = map(FarStatus.of, self._here.look(list(filter(None, queued))))
        return [status or next(later) for status in early]

    def news(self, folder: str, logs: bool) -> News:
        preparation = Preparation(Path(folder))
        tail = self._preparer_logs.setdefault(folder, Tail(preparation.log))
        job = preparation.job
        lines = [line.decode(errors="replace").rstrip() for line in tail.lines()]
        if job is None:  # which is soon to change, and costs no scheduler a request to find out
            return News(lines, [], has_advanced=True)
        news = self._here.news(job, logs)
        return replace(news, lines=[*lines, *news.lines])

    def cancel(self, folder: str) -> None:
        preparation = Preparation(Path(folder))
        preparation.process.ask_to_stop()
        if job := preparation.job:
            self._here.cancel(job)

    def has_folder(self, folder: str) -> bool:
        return Path(folder).is_dir()

    def read(self, folder: str, told: FarStatus, task: int) -> FarRun | None:
        """None for a job that was never queued."""
        if (job := Preparation(Path(folder)).job) is None:
            return None
        status = JobStatus(job, told.over, told.state, told.reason, told.id, told.hopeless)
        with tempfile.TemporaryDirectory(dir=folder) as logs:
            run, secrets = self._here.read(status, task, Path(logs))
            paths = filter(Path.is_file, Path(logs).rglob("*"))
            return FarRun(run, secrets, {str(p.relative_to(logs)): p.read_bytes() for p in paths})

    def remove_folder(self, folder: str) -> None:
        JobFolder(Path(folder)).remove()


def _status_before_queue(preparation: Preparation) -> FarStatus | None:
    """None for a job that the scheduler is to be asked about."""
    if preparation.process.is_alive:
        return FarStatus(False, "PREPARING")
    if refusal := preparation.refusal:
        return FarStatus(True, refusal=refusal)
    if preparation.job:
        return None
    if preparation.process.was_asked_to_stop:
        return FarStatus(True, "CANCELLED", hopeless="was cancelled before it started")
    if preparation.folder.is_dir():
        said = Tail(preparation.log).lines()[-1:]
        words = ["was killed while it was prepared", *(s.decode(errors="replace") for s in said)]
        return FarStatus(True, hopeless=": ".join(words).strip())
    return FarStatus(True)


def _answer(server: Server, call: Call) -> Answer:
    method = getattr(server, call.method)
    *kinds, _returned = get_type_hints(method).values()
    try:
        return Answer(wire.raw(method(*map(wire.parsed, call.arguments, kinds))))
    except EXPECTED_ERRORS as error:
        return Answer(wire.raw(None), Failure.of(explained(error)))


def serve(calls: IO[bytes], answers: IO[bytes]) -> None:
    server = Server()
    with suppress(EOFError, BrokenPipeError):
        answers.write(f"\n{bootstrap.MARK} {{}}\n".encode())
        answers.flush()
        while True:
            wire.send(answers, _answer(server, wire.parsed(wire.receive(calls), Call)))


if __name__ == "__main__":
    private_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing else can print into the answers
    slurm.find_through_login_shell()
    serve(sys.stdin.buffer, private_output)
