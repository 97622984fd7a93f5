"""Where every series stands, from the workspace's files alone. Nothing runs here.

Start with `status`, which gathers what is known of one series for the command of that name.
`next_step` has the rules for what to do with it next. A report is then made in three steps:

    build         the command: one entry for each series, filled in by `parts`, `plots` and
                  `collectives`, and made fit to upload by `scrub`
    view          those entries, as the data that the templates see
    pages, junit  HTML and Markdown from the templates, and JUnit XML
"""
