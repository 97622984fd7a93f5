"""`upstreamer import`: takes patches as people have them, and appends them to a series.

Start with `append`, which runs three steps and stores all of the patches or none.

1. Read. `sources` opens files, pipes and quilt series, and `user_clone` a range of commits.
   `transport` undoes what terminals, editors and mail programs do to a text. `reader` turns a
   mailbox, a log or a bare diff into drafts of commits, and `free_text` finds a diff among words.
2. Fit each draft to the series' tree, in `fit_to_tree`. `paths` says which files the diff means,
   and `repair` checks it against its `index` line and restores whitespace that it lost. Where the
   file that it was made from is known, the diff is applied there and merged three ways. Otherwise
   each hunk must match exactly once in the function that it names, and a note says where it went.
3. Store the result as git sees it on this pin, through `editing.transaction`.
"""
