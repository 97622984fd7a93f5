"""A user's own clone."""

from support import Upstream, git


class Clone(Upstream):
    """Of `origin`, on a branch of the user's."""

    def __init__(self, origin, path):
        self.path = path
        git(origin.path, "clone", "-q", origin.path, path)
        git(path, "checkout", "-q", "-b", "mine")
