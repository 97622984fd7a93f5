"""The Python environments that ranks run in. Start at `layers.prepare`.

discover      chooses the entries of `requirements` for a tree
wanted        turns those entries into packages, with the library's profile from `profiles/`
metadata      reads what a tree lists, through `tree_files` and `setup_py`
layers        builds an environment on top of one that `interpreters` has inspected
torch_choice  finds the nightly, and keeps a CPU build from a validation for GPUs
reuse         starts it with the packages of an earlier one
leaving_out   finds the listed packages that this machine cannot have
wheels        keeps what `fetch` downloaded, so that building also works offline
failures      records that an environment cannot run, with the failing `imports`
"""
