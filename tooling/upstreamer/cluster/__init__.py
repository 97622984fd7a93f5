"""Runs validations as jobs on a cluster, for `--on` and `collect`.

    profile      `clusters.toml`, and how ranks are spread over nodes
    submit       lays a job out in the shared folder, and hands it over; start here
    snapshot     the job's own copy of the workspace
    job_folder   the job's script, and the files that its nodes write back
    follow       watches the queue and the ranks
    collect      turns a job that has ended into evidence
    scheduler    what all of these need of a scheduler
    slurm        that, for Slurm

To add a scheduler, write a class like `Slurm`, and enter it in `SCHEDULERS` in `profile`.
"""
