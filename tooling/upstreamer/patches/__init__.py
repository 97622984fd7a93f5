"""Patches as data: what a diff and a patch file hold, and where a hunk belongs in a file.

Nothing here runs git or opens a file. Source code stays bytes from end to end; only messages and
names are decoded. Bad input raises ValueError, to which the caller adds the file's name.

Start with `patch`, the form in which a series stores a commit.

- `diff`: the one parser of diffs, and the types `Diff`, `FileDiff` and `Hunk`.
- `mail`, `mail_body`: a patch file is a mail. These read its headers, and tell message from diff.
- `outline`: which function a line is in. `placement` uses it to place a hunk without guessing.
- `file_kinds`, `deleted_tests`: whether a path is a test, and whether a patch deletes a test.
"""
