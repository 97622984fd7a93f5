"""Finds the site of a profile or of a job. A command connects to each machine once."""

from collections.abc import Sequence
from contextlib import ExitStack

from upstreamer.base.locks import Say
from upstreamer.cluster.here import Here
from upstreamer.cluster.profile import Profile
from upstreamer.cluster.site import JobStatus, Site
from upstreamer.cluster.ssh.connection import Connection
from upstreamer.cluster.ssh.remote_site import RemoteSite
from upstreamer.evidence.jobs import PendingJob, SshAddress
from upstreamer.workspace.paths import Workspace


class Sites(ExitStack):
    """Leaving its block closes the connections."""

    def __init__(self, workspace: Workspace, say: Say) -> None:
        super().__init__()
        self._workspace, self._say = workspace, say
        self._known: dict[SshAddress | None, Site] = {None: Here(workspace.root)}

    def of(self, owner: Profile | PendingJob) -> Site:
        address = owner.address
        if address and address not in self._known:
            connection = self.enter_context(Connection(address, self._say))
            self._known[address] = RemoteSite(connection, self._workspace)
        return self._known[address]

    def look(self, jobs: Sequence[PendingJob]) -> list[JobStatus]:
        """With one request to each site."""
        by_name = {
            status.job.name: status
            for site in dict.fromkeys(map(self.of, jobs))
            for status in site.look([job for job in jobs if self.of(job) is site])
        }
        return [by_name[job.name] for job in jobs]
