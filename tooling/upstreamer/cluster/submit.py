"""Turns a series' validations into one job, and gives that to a profile's site."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from upstreamer.base.names import FORMAT
from upstreamer.cluster.collect import store_refusal
from upstreamer.cluster.profile import NO_SCHEDULER, load_profile
from upstreamer.cluster.site import Cluster, NotQueuedError, Site
from upstreamer.cluster.sites import Sites
from upstreamer.editing.apply import apply
from upstreamer.evidence import jobs
from upstreamer.evidence.jobs import PendingJob
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import Source, choose_validations, load_for_running
from upstreamer.workspace.context import Context


@dataclass(frozen=True)
class Destination:
    """Where `--on` sends jobs."""

    site: Site
    cluster: Cluster

    @classmethod
    def find(cls, context: Context, sites: Sites, name: str) -> "Destination":
        profile = load_profile(context.workspace, name)
        cluster = sites.of(profile).open(profile)
        if profile.scheduler is None and cluster.scheduler == NO_SCHEDULER:
            context.say(f"{profile.ssh} has no Slurm, so the ranks run on that machine itself")
        return cls(sites.of(profile), cluster)

    def submit_series(
        self,
        context: Context,
        name: str,
        options: RunOptions,
        use: Source | None,
        *,
        as_run: bool,
        only: Collection[str] = (),
    ) -> PendingJob:
        """`as_run` applies the series first, and has it described when the job is collected."""
        context.workspace.require_series(name)
        with context.working():
            if as_run and use is None:
                apply(context, name)
            *_, series, built = load_for_running(context, name, use, only)
            recorders = [
                Recorder(context, series, built, validation, chosen)
                for validation in choose_validations(series, only)
                for chosen in self.site.options_for(
                    self.cluster, options, series.settings.needs(validation)
                )
            ]
            job = self._new_job(name, describe=as_run, is_partial=bool(only))
            return self._submit(context, job, recorders, None)

    def submit_trial(self, recorder: Recorder, folder: Path) -> PendingJob:
        """A job whose one run is no evidence, and belongs in `folder`."""
        (options,) = self.site.options_for(self.cluster, recorder.options, recorder.needs)
        job = self._new_job(recorder.series.name, is_trial=True)
        return self._submit(recorder.context, job, [replace(recorder, options=options)], folder)

    def _new_job(self, series: str, **kind: bool) -> PendingJob:
        name = f"upstreamer-{series.replace('/', '-')[:60]}-{secrets.token_hex(4)}"
        job = PendingJob(
            format=FORMAT,
            name=name,
            series=series,
            cluster=self.cluster.profile.name,
            scheduler=self.cluster.scheduler,
            site=self.cluster.name,
            address=self.cluster.profile.address,
            folder=str(Path(self.cluster.shared, jobs.FOLDERS, name)),
            submitted=datetime.now(UTC),
            tasks=(),
        )
        return structs.replace(job, **kind)

    def _submit(
        self,
        context: Context,
        job: PendingJob,
        recorders: Sequence[Recorder],
        elsewhere: Path | None,
    ) -> PendingJob:
        try:
            return self.site.submit(context, self.cluster, job, recorders)
        except NotQueuedError as refusal:
            store_refusal(context, refusal, elsewhere)
            raise refusal.error from None
