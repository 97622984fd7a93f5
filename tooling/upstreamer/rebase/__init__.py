"""Moves series to another state of upstream, and retires those that upstream has taken.

Start with `run`, which takes each series through these steps:

    destination       the state that it goes to, with the tools for searching its history
    plan              what would happen: which patches have landed, and whether the rest merge
    landing/          whether upstream has taken a change, and what it did with it since
    release_gaps      lets a merge cross between a release and git history
    explain_conflict  the upstream commits behind a conflict, and where the code went
    recheck           runs the validations at the destination: is the fix still needed?
    retiring          whether a series that upstream has taken is retired
    released          the first release that holds a series which has landed
    finish            stores the rebased series; `landed_part` keeps the patches that it drops

`backport` takes one series' patches through the same steps, and stores them in another.

On a conflict, `stopped` hands the checkout to the user and later resumes. `replay` drives
`git rebase` there, and `resolutions` remembers how the user resolved it.
"""
