"""Landing: whether upstream has taken a change, and whether it is still there.

Upstream squashes, rewords and renumbers, so only content counts. The search walks upstream's states
from the pin to the destination, and ends with one of four answers: not landed, landed, edited
since, or taken back. A wrong "landed" would retire a fix that is still needed, so any doubt counts
against it.

    rules       the walk, and the table of its answers; start here
    timelines   the states to walk, commits or releases; `fate` puts the questions to each state
    net_change  what some patches change in all, and whether one state has that
    lines       counts the changed lines that are still in place, function by function
    removals    tells lines that upstream removed from lines that it only moved
    history     an index of upstream's commits by the files that they change
    marks       what commit messages say: titles, pull request numbers, and reverts

`rebase.plan` asks about the whole series first, and then about shorter runs of its patches.
"""
