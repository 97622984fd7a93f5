"""The commands that search by running a proof many times: `bisect` and `ablate`.

Start with `strategies`, which has both searches as plain functions of a yes-or-no question.
`bisect` asks it of upstream's states, `bisect_torch` of torch's versions, and `ablate` of sets of
hunks. `hunks` makes their files, and `begin` loads the series for all three.
"""
