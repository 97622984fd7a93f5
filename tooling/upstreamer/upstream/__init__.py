"""Turns a pin and its patches into commits and trees. Start with `trees`.

A pin is a git commit or a release file. Both become a commit in the upstream's cached clone, so
that the other features need not tell them apart.

    resolve        from a name such as `main`, `1.8.0` or `nightly` to an exact pin
    tracking       the branch or release line that a series follows
    releases, pip  find and download release files
    trees          the pin, and one commit for each patch
    side_trees     the before and after trees of a validation, with its setup patches
    series_tests   the tests that a series changes or deletes
    shipping       which files a release leaves out on purpose
    unshipped      keeps the parts of a patch that change those files
"""
