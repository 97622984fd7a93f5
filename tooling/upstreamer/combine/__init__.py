"""Puts several series of one upstream on one base, and delivers that as a wheel or a branch.

Start with `run`, which goes through these steps. None of them changes a series or its evidence.

    choose       which series are meant, and the base if the user named none
    arrange      which copy of each fix is used, and which series goes on top of which
    fit          one series on the base, as a rebase would put it there
    remembered   resolves a conflict with the base as the user did in an earlier rebase
    merge        all of them in one line of commits; `overlap` finds the lines of a conflict
    experiments  runs the validations on the result, and finds the series that breaks another
    wheel        the wheel's version and bytes; `contents` gets the files that go into it
    branch       the branch in the user's repository
"""
