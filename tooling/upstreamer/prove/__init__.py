"""`prove`: from a branch or a pull request to a validated series and its description.

Start at `prove`, which takes these steps:

branch, pull    read the fix: the commit that it starts from, and its patches
store           gives the series that pin and those patches
changed_tests   finds the tests that the patches add or change
related_tests   finds the existing tests of the changed modules
survey          runs both kinds, and `sorting` says what each test is good for
launches        tells how many ranks and devices a test asks for
plan            turns the sorted tests into validations, with `naming` and `patterns`
flaky           finds the tests of a guard that only happened to pass in the survey
worked_out      merges those into series.toml, beside the user's own edits
starter         writes a script to begin a proof from, where the patches bring none
"""
