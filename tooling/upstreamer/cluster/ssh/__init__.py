"""Runs jobs on another machine, through the user's own `ssh`.

A copy of upstreamer is installed at the far end, and does there what `cluster.here` does on a login
node. The evidence is cleaned and stored at home.

    At home                                  At the far end
    remote_site   the `Site`; start here     server      answers its calls
    order         what a job takes along     prepare     queues a job, in the background
    connection    logs in, and calls         bootstrap   installs the copy
    sent_files    the workspace, for a job
    program       packs the copy
    wire          the frames and the errors that both ends exchange

Nothing that takes long depends on the connection, so losing that loses no work.
"""
