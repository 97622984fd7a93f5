"""What several commands use. Start with `session.py`, through which all output goes.

- `options.py` and `group.py` declare commands and parse their arguments.
- `terminal.py` formats text, and `progress.py` shows the ranks while they run.
- `run_options.py`, `verdicts.py`, `results.py` and `jobs.py` serve commands that run validations.
- `readiness.py` serves `describe --check` and `publish`.
"""
