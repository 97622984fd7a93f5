"""At the far end: prepares a job that has arrived, and queues it. This runs in the background."""

import sys
from pathlib import Path

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import EXPECTED_ERRORS, explained
from upstreamer.cluster.background import Background, Stopped
from upstreamer.cluster.job_folder import JobFolder
from upstreamer.cluster.lay_out import hand_over, lay_out
from upstreamer.cluster.profile import SCHEDULERS
from upstreamer.cluster.site import NotQueuedError
from upstreamer.cluster.ssh import wire
from upstreamer.cluster.ssh.order import Order
from upstreamer.cluster.ssh.wire import Failure, Refusal
from upstreamer.evidence.jobs import PendingJob
from upstreamer.git.repository import Repository
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import Workspace


class Preparation:
    """The files that this adds to a job's folder. A later release may read the record."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.process = folder, Background(folder, "preparer")
        self.order, self.log = folder / "order", folder / "preparer.log"
        self._record, self._refusal = folder / "record.json", folder / "refusal.json"

    def start(self) -> None:
        self.process.start(__name__, self.log)

    @property
    def job(self) -> PendingJob | None:
        """Once it is queued."""
        if not self._record.exists():
            return None
        return jsontext.decode_record(self._record.read_bytes(), PendingJob, str(self._record))

    @property
    def refusal(self) -> Refusal | None:
        if not self._refusal.exists():
            return None
        return msgspec.json.decode(self._refusal.read_bytes(), type=Refusal)

    def run(self) -> None:
        order: Order = wire.parsed(self.order.read_bytes(), Order)
        try:
            self.process.stop_when_asked()
            self._queue(order)
        except NotQueuedError as refused:
            task = [task.run.id for task in order.job.tasks].index(refused.task.run.id)
            private = refused.task.run.places, refused.task.secrets
            _write(self._refusal, Refusal(task, Failure.of(refused.error), *private))
        except EXPECTED_ERRORS as error:
            _write(self._refusal, Refusal(0, Failure.of(explained(error))))
        except Stopped:
            if self.job:
                SCHEDULERS[order.job.scheduler].cancel(self.folder)

    def _queue(self, order: Order) -> None:
        def say(message: str) -> None:
            sys.stdout.write(f"{message}\n")
            sys.stdout.flush()

        copy, cache = JobFolder(self.folder).workspace, Cache(say, Path(order.cluster.shared))
        context = Context(Workspace(copy), cache, say)
        repository, series = Repository(Path(order.repository)), order.job.series
        with cache.in_use():
            recorders = [sent.as_recorder(context, series, repository) for sent in order.recorders]
            job, request = lay_out(order.cluster, order.job, recorders, copy, [self.folder.parent])
            hand_over(job, request, lambda job: _write(self._record, job))
        if self.process.was_asked_to_stop:
            raise Stopped


def _write(path: Path, record: object) -> None:
    files.write_atomic(path, msgspec.json.encode(record))


if __name__ == "__main__":
    Preparation(Path(sys.argv[1])).run()
