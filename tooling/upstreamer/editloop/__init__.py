"""The edit loop: runs one side of a validation on files that are not even committed.

    try_side       `try`: launches the side, shows its output, and judges it; start here
    shell          `shell`: a shell or a command in the same tree and environment
    side           what those two share: the choice of series and validation, and the job
    working_files  the user's checkout or clone as a git tree; it is only read
    kept_tree      the copy in the cache that runs, which is updated from one turn to the next

Nothing here stores evidence. The ranks' part is in `harness/rank/debugger.py` and `interactive.py`.
"""
