"""The Python environments that ranks run in.

`layers` builds one that meets a series' needs, on top of an interpreter that `interpreters` has
inspected. `wheels` keeps what `fetch` downloaded for that, so that it also works offline.
"""
