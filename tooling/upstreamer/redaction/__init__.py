"""Keeps secrets, local paths and the names of users and hosts out of what leaves the machine.

Redaction happens twice. Secrets are removed when a run is recorded (`runs`), because only then is
its environment known. Paths and names stay in the local record, which helps its owner, and are
removed from the tracked record, a description or a report (`redactor`). That second pass looks for
secrets again, in the author's prose and scripts too. Start with `redactor`.

- `cleaner` replaces the secrets in a text with `<withheld>`.
- `known_secrets` collects the values to look for: from variables, settings and workspace files.
- `paths` shortens local paths, and replaces users, hosts and addresses.

Text is either *printed*, like a log, or *written*, like a script or prose. The rules are milder for
written text, where `password=name` may be code and `/v1/chat` is no folder.

One part lives in `harness/shared/credentials.py`: the patterns that recognise a secret by its name
(`password=VALUE`, `--token VALUE`) or by its shape (a vendor's token, a key, a signed URL). A
cluster's nodes have only the harness, and must find the secrets in their own environment. They send
back short fingerprints, by which `cleaner` finds those values in the logs. The same module keeps
forge tokens from every program that we start.
"""
