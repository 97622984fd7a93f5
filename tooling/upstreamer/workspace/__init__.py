"""The user's files, as typed data. Start with `context`, which every feature is handed.

paths        where a workspace keeps things, and which series it has
settings     the keys of `upstream.toml` and `series.toml`; `pin`, `needs` and `conventions`
             hold groups of them, and `tomlfile` reads them with errors that name the line
load         reads a series with its patches, and those of the series below it
rewrite      writes a series atomically; only `editing.transaction` should call it
cache        where clones, downloads and environments are kept
packaged     the examples and templates that come with upstreamer
"""
