"""Blame: why a side failed, and which rank is at fault.

When one rank goes wrong its peers fail too, often before the culprit reports its own error.
So the first error proves little, and blame also reads what each rank was doing at the end.

    rules        in order: mismatch, own failure, absence, different members, cycle; start here
    endings      how one rank ended: by its own fault, or because it lost a peer or timed out
    suspects     the votes among ranks that disagree, or that wait for each other
    positions    adds what the other ranks were doing, as the table that users see
    attribution  feeds a launch's events to the rules, for the side and for each failed test

These modules only compute: the harness has recorded the operations, and its `waits` module says
which ranks an operation is waiting for.
"""
