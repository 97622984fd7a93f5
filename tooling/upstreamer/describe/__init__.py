"""Writes a pull request's description from the series' prose and its current evidence.

`describe` refuses stale evidence, and gathers all that the text rests on. Start there.
`render` puts that through `templates/description.md.j2` and into the upstream's own form, and
shortens the logs until GitHub's limit is met. All text passes through `redaction` on the way.

- `variables` has what the templates can use: `facts` for each validation, `quoted_files`, and
  `commit_prose` for an author who wrote none.
- `reproduce` writes the script that a reviewer pastes, from the `commands` of each validation.
- `form` fills in an upstream's pull request template; `checkboxes` says which boxes may be ticked.
- `conventions` reads the upstream's rules for pull requests.
- `templates` and `escaping` set up Jinja2, also for the reports.
- `run` is the command that applies, validates and describes in one go.
"""
