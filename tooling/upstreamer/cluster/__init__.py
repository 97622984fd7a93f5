"""Runs validations as jobs, on a cluster or on another machine, for `--on` and `collect`.

    submit       turns a series into a job, and gives it to a site; start here
    follow       watches jobs until they end
    collect      turns a job that has ended into evidence
    profile      `clusters.toml`, and how ranks are spread over nodes

A site is the machine that prepares a job, and sees its folder and its queue:

    site         what the three steps need of one; `sites` finds that of a profile or a job
    here         this machine
    ssh/         another machine, where a copy of upstreamer does what `here` does
    lay_out      prepares a job in the shared folder, and queues it
    snapshot     the job's own copy of the workspace
    job_folder   the job's script, and the files that its nodes write back

A scheduler runs the job's script:

    scheduler    what a site needs of one
    slurm        that, for Slurm
    detached     that, for a machine with no scheduler; through `background`

To add a scheduler, write a class like `Slurm`, and enter it in `SCHEDULERS` in `profile`.
"""
