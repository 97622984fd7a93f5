"""An upstream on either forge, and what other people do there."""

import secrets

import requests
import tomlkit

from support import git, wait_for


class Project:
    def __init__(self, server, upstream):
        self.server, self.upstream = server, upstream
        self.name = f"toy-{secrets.token_hex(4)}"
        self.repo, self.fork = f"maintainer/{self.name}", f"contributor/{self.name}"
        self.url = f"{server.url}/{self.repo}.git"
        server.create_repository(self.repo)
        self.push("main")
        # Gitea notes in the background that a repository has commits, and has no pulls until then.
        wait_for(lambda: not self.call("maintainer", "GET", "").get("empty"))

    def sign_in(self, monkeypatch):
        monkeypatch.setenv("GH_HOST", self.server.url.removeprefix("http://"))
        monkeypatch.setenv("GITHUB_TOKEN", self.server.tokens["contributor"])
        monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")

    def register(self, workspace, name="toy", **conventions):
        workspace.ok("add", name, "--git", self.url)
        with (workspace.root / f"patches/{name}/upstream.toml").open("a") as file:
            file.write(tomlkit.dumps({"pull_requests": {"api": self.server.api, **conventions}}))

    def call(self, who, method, path, **fields):
        headers = {
            "Authorization": f"Bearer {self.server.tokens[who]}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        body = None if method == "GET" else fields
        url = f"{self.server.api}/repos/{self.repo}{path}"
        reply = requests.request(method, url, json=body, headers=headers, timeout=60)
        assert reply.ok, reply.text
        return reply.json()

    def git_url(self, repo, who="maintainer"):
        return f"{self.server.url}/{repo}.git".replace("//", f"//{who}:{self.server.tokens[who]}@")

    def push(self, refspec, repo=None):
        git(self.upstream.path, "push", "-q", self.git_url(repo or self.repo), refspec)

    def fetch(self, branch="upstreamer/fix"):
        """The fork's branch, as a commit in the upstream's local clone."""
        git(self.upstream.path, "fetch", "-q", self.git_url(self.fork), branch)
        return git(self.upstream.path, "rev-parse", "FETCH_HEAD")

    def log(self, form="%s", branch="upstreamer/fix"):
        commits = f"main..{self.fetch(branch)}"
        return git(self.upstream.path, "log", "--reverse", f"--format={form}", commits).split("\n")

    def add_commit(self, files, message, branch="upstreamer/fix"):
        """The maintainer pushes to the contributor's branch."""
        git(self.upstream.path, "checkout", "-q", self.fetch(branch))
        commit = self.upstream.commit(files, message)
        self.push(f"HEAD:{branch}", self.fork)
        git(self.upstream.path, "checkout", "-q", "main")
        return commit

    def open(self, who, title, body, revision="work"):
        """A pull request from a branch of someone's fork."""
        fork, branch = f"{who}/{self.name}", secrets.token_hex(4)
        if not hasattr(self, f"_fork_of_{who}"):
            setattr(self, f"_fork_of_{who}", self.call(who, "POST", "/forks"))
        self.push(f"{revision}:refs/heads/{branch}", fork)
        fields = {"title": title, "body": body, "head": f"{who}:{branch}", "base": "main"}
        return self.call(who, "POST", "/pulls", **fields)

    def pull(self, number=1):
        return self.call("maintainer", "GET", f"/pulls/{number}")

    def edit(self, number=1, **fields):
        self.call("maintainer", "PATCH", f"/pulls/{number}", **fields)

    def wait_until_at(self, commit, number=1):
        """Gitea moves a pull request's ref some time after the push."""
        ref = f"refs/pull/{number}/head"
        wait_for(lambda: git(self.upstream.path, "ls-remote", self.url, ref).startswith(commit))

    def state(self):
        """All that `publish` could change."""
        pulls, page = [], 1
        while found := self.call("maintainer", "GET", f"/pulls?state=all&page={page}"):
            pulls, page = pulls + found, page + 1
        forks = {each["head"]["repo"]["full_name"] for each in pulls}
        return (
            [(each["number"], each["state"], each["title"], each["body"]) for each in pulls],
            {each: git(self.upstream.path, "ls-remote", self.git_url(each)) for each in forks},
        )
