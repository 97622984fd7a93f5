"""Programs and files, with nothing specific to patches."""
