"""Recorded runs, and what they prove. Nothing here starts a rank.

Start with `current`, which takes a series from its stored runs to its result:

    run, store   the record of one run, and where the records are kept; `tracked` and `packing`
                 are the files that git tracks, which the package `sharing` decides on
    staleness    what has changed since a run; `withheld` compares settings that held secrets
    pools        which current runs are judged together; `overrides` keeps some apart
    verdicts     the verdict of a pool, with the help of `expected_failure`, `control`,
                 `significance`, `cases` for tests, and `figures`
    wording      the words for ranks and causes that all outputs share

Other records that commands leave for `status` and `report`:

    jobs                     cluster jobs that are not collected yet
    rebase_report, rebases   what a rebase found, and where that is stored
    published, revisions     a pull request, the runs that it cites, and what was sent

`transfer/` has the `evidence` commands, and `bundle` the file that they exchange.
"""
