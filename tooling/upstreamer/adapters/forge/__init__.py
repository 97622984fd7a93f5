"""GitHub's REST API, and the part of it that Gitea has too."""
