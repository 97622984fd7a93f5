"""The commands that make or change a series, each in the module of its name.

Start with `transaction`. Every change to a stored series goes through it, also from `importing`
and `rebase`, so that stacked series, descriptions and the checkout stay in step.

    stacked_series     walks up and down a stack
    earlier_workspace  reads the workspace as an earlier git commit had it
    prose              remembers which diff the author's prose was written for
"""
