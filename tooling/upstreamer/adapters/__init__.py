"""The outside world: git, pip, ranks, files in the workspace, templates."""
