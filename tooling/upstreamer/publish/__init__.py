"""Sends a series as a pull request, and follows what becomes of it.

`publish` has three steps. `readiness` checks the proof and the upstream's rules. `plan` works out
what would change, and only reads from the forge. `send` carries the plan out. No step depends on a
local record of an earlier one, so a second run finishes what a failure left. Start with `plan`.

- `linters` runs the upstream's linter and type checker for `readiness`.
- `target` finds the fork, the branch and the pull request; `similar` looks for other people's.
- `commits` makes the commits to push; `lost_commits` refuses a push that would drop someone's work.
- `token_rights` refuses a token that lacks what the plan needs.
- `body` composes the title and body, of which only the block in `body_block` is ours.
- `sync` is `status --sync`, and `import_pull` is `import --pr`.
- `forge/` talks to GitHub or Gitea.
"""
