"""Runs a series' validations without and with its patches, and stores what happened as evidence.

One run passes through these modules, in this order:

    validate       the command: runs every validation of a series, and judges the runs; start here
    side_by_side   several series at the same time; `independence` says which may be
    runner         one validation: prepares it, launches it, and stores the run
    needed_paths   skips it if a file that it `needs` is missing
    environments/  the interpreter that the ranks use
    job            each side's tree, and the job for the harness; `packages` names the upstream's
    tree_folder    the folders that hold those trees, and stay in the cache for the next run
    native_parts   builds a tree, or lays it over the installed package
    opening        what the warm parents may import on the ranks' behalf
    reused_before  takes the before side from an earlier run, after an edit of the patches alone
    local          starts the harness on this machine, where `cluster` would use a scheduler
    collector      gathers the harness's reports into pairs of sides
    sides          one side's record; `passing` finds the failures that exit code 0 hides
    blame/         why a side failed, and which rank is at fault
    build_run      the whole run's record; `inputs` decides which files it depends on

`preflight` stops before the launch, and tries the imports that `program_start` finds.
`trials` makes runs that are no evidence, for `per_patch`, `needed`, bisect and ablate. The verdict
of a run is decided in `evidence.verdicts`.
"""
