"""Send a series as a pull request: `plan` reads and checks, and only `send` writes."""
