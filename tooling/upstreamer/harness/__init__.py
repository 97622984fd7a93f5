"""The programs that start a validation's ranks and watch them.

They run in the upstream's interpreter, where upstreamer is not installed. So the harness uses only
Python 3.10's standard library, torch and relative imports, and `boot.py` starts each of them.

    command --Job--> supervisor --forks, through a warm parent--> ranks
    command <-Report- supervisor <-------------Event------------- ranks

The harness records what happened, and `validate` judges that. Each folder is one kind of process:

    supervisor/   starts each side's ranks, follows them, and ends them; never imports torch
    rank/         runs the user's program, and observes it from the inside
    shared/       what those two and the command all use

Start with `shared/job.py`, and then `supervisor/main.py`.
"""
