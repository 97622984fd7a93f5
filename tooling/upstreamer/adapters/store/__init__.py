"""What is kept on disk: the workspace's files, evidence and the cache."""
