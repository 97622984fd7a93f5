"""A stand-in for GitHub: real git over HTTP, and REST calls as its description has them."""

import base64
import hashlib
import json
import os
import re
import secrets
import subprocess
import traceback
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from support import git
from support.forges.openapi import Operation, matcher
from support.forges.web import serving

PAGE = 2  # GitHub may give fewer than were asked for, so every list needs paging
_REPO = "/repos/{owner}/{repo}"
_PULL = _REPO + "/pulls/{pull_number}"


class Refusal(Exception):
    pass


class GitHub:
    name = "github"

    def __init__(self, folder):
        self.folder = folder
        self.tokens = {who: secrets.token_hex(20) for who in ("maintainer", "contributor", "rival")}
        self.parents, self.moved = {}, {}
        self.scopes, self.private, self.members = "repo, workflow", False, {"maintainer"}
        self.pulls, self.statuses, self.jobs = [], [], []
        self.log, self.faults = [], []
        self.interfere = lambda request, answer: answer()
        self._routes = {
            ("GET", "/user"): lambda who, query, body: (200, {"login": who}),
            ("GET", "/search/issues"): self._search,
            ("GET", _REPO): self._get_repo,
            ("POST", _REPO + "/forks"): self._fork,
            ("GET", _REPO + "/pulls"): self._list,
            ("POST", _REPO + "/pulls"): self._create,
            ("GET", _PULL): lambda who, query, body, repo, n: (200, self._shown(self._pull(n))),
            ("PATCH", _PULL): self._update,
            ("GET", _PULL + "/reviews"): lambda *args: (200, self._pull(args[-1])["reviews"]),
            ("POST", _PULL + "/reviews"): self._review,
            ("POST", _REPO + "/statuses/{sha}"): self._set_status,
            ("GET", _REPO + "/commits/{ref}/statuses"): self._statuses,
            ("GET", _REPO + "/commits/{ref}/check-runs"): self._check_runs,
        }

    @classmethod
    @contextmanager
    def running(cls, folder):
        server = cls(folder)
        with serving(server._answer) as server.url:
            server.api = f"{server.url}/api/v3"
            yield server
        assert not server.faults, server.faults[0]

    def create_repository(self, repo, parent=None):
        self.parents[repo], path = parent, self.folder / f"{repo}.git"
        path.mkdir(parents=True)
        git(path, "init", "-q", "--bare", "-b", "main")
        if parent:
            git(path, "fetch", "-q", self.folder / f"{parent}.git", "refs/heads/*:refs/heads/*")

    def merge(self, repo, number):
        pull = self._pull(number)
        git(self.folder / f"{repo}.git", "update-ref", "refs/heads/main", pull["sha"])
        pull.update(state="closed", merged_at="2024-03-05T10:00:00Z")

    def _answer(self, request):
        def answer():
            return self._rest(request) if request.target.startswith("/api/") else self._git(request)

        try:
            reply = self.interfere(request, answer)
        except Exception:
            self.faults.append(traceback.format_exc())
            reply = 400, {}, b""
        self.log.append((request, reply and reply[0]))
        return reply

    def _who(self, request):
        kind, _, given = request.headers.get("Authorization", "").partition(" ")
        given = base64.b64decode(given).decode().partition(":")[2] if kind == "Basic" else given
        return next((who for who, token in self.tokens.items() if token == given), None)

    def _git(self, request):
        url, who = urlsplit(request.target), self._who(request)
        if "receive-pack" in request.target and who not in (url.path.split("/")[1], "maintainer"):
            return 403 if who else 401, {"WWW-Authenticate": "Basic"}, b""
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "REMOTE_USER": who or "",
        }
        command = ["git", "-c", "receive.autogc=false", "http-backend"]
        done = subprocess.run(command, input=request.data, env=variables, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        if url.path.endswith("receive-pack"):
            for pull in self.pulls:
                self._follow_branch(pull)
        return int(headers.pop("Status", "200")[:3]), headers, body

    def _rest(self, request):
        url, who = urlsplit(request.target), self._who(request)
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        body = json.loads(request.data or "null")
        assert request.headers["X-GitHub-Api-Version"]
        if not who and (request.headers["Authorization"] or request.method != "GET"):
            return 401, {}, b'{"message": "Bad credentials"}'
        for old, new in self.moved.items():
            if f"{path}/".startswith(f"/repos/{old}/"):
                status = 301 if request.method == "GET" else 307
                return status, {"Location": self.url + request.target.replace(old, new, 1)}, b""
        template, handle, parts = next(
            (template, handle, found.groups())
            for (method, template), handle in self._routes.items()
            if method == request.method and (found := matcher(template).fullmatch(path))
        )
        operation, headers = Operation(request.method, template), {}
        operation.check_request(query, body)
        parts = parts and ("/".join(parts[:2]), *parts[2:])
        try:
            if parts and parts[0] not in self.parents:
                raise LookupError
            status, fields = handle(who, query, body, *parts)
        except LookupError:
            status, fields = 404, {"message": "Not Found"}
        except Refusal as refusal:
            errors = [{"code": "custom", "message": str(refusal)}]
            status, fields = 422, {"message": "Validation Failed", "errors": errors}
        if isinstance(fields, list):
            page = int(query.get("page", 1))
            if fields[page * PAGE :]:
                following = urlencode({**query, "page": page + 1})
                headers["Link"] = f'<{self.api}{path}?{following}>; rel="next"'
            fields = fields[(page - 1) * PAGE : page * PAGE]
        data = json.dumps(operation.reply(status, fields)).encode()
        if who and not self.tokens[who].startswith("github_pat_"):
            headers["X-OAuth-Scopes"] = self.scopes
        headers["ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        if request.headers["If-None-Match"] == headers["ETag"]:
            return 304, headers, b""
        return status, headers, data

    def _repo(self, repo, whole=False):
        fields = {
            "full_name": repo,
            "clone_url": f"{self.url}/{repo}.git",
            "default_branch": "main",
        }
        parent = whole and self.parents[repo]
        return {**fields, "parent": self._repo(parent)} if parent else fields

    def _get_repo(self, who, query, body, repo):
        may_push = who in self.members or repo.startswith(f"{who}/")
        rights = {"private": self.private, "permissions": {"push": may_push}}
        return 200, {**self._repo(repo, whole=True), **rights}

    def _fork(self, who, query, body, repo):
        own = (each for each in self.parents if self.parents[each] == repo)
        if not (fork := next((each for each in own if each.startswith(f"{who}/")), None)):
            self.create_repository(fork := f"{who}/{repo.partition('/')[2]}", repo)
        return 202, self._repo(fork, whole=True)

    def _pull(self, number):
        return self.pulls[int(number) - 1]

    def _follow_branch(self, pull):
        if pull["state"] == "open":
            base, ref = self.folder / f"{pull['repo']}.git", f"refs/pull/{pull['number']}/head"
            git(
                base, "fetch", "-q", self.folder / f"{pull['fork']}.git", f"+{pull['branch']}:{ref}"
            )
            pull["sha"] = git(base, "rev-parse", ref)

    def _listed(self, pull):
        return {
            **{key: pull[key] for key in ("number", "title", "body", "state", "draft")},
            "html_url": f"{self.url}/{pull['repo']}/pull/{pull['number']}",
            "user": {"login": pull["by"]},
        }

    def _shown(self, pull):
        return {
            **self._listed(pull),
            "merged_at": pull["merged_at"],
            "head": {"ref": pull["branch"], "sha": pull["sha"], "repo": self._repo(pull["fork"])},
            "base": {"ref": pull["base"], "sha": pull["start"], "repo": self._repo(pull["repo"])},
        }

    def _list(self, who, query, body, repo):
        return 200, [
            self._shown(each)
            for each in reversed(self.pulls)
            if query.get("state", "open") in ("all", each["state"])
            and query.get("head") in (None, each["head"])
        ]

    def _create(self, who, query, body, repo):
        owner, _, branch = body["head"].partition(":")
        fork = next(each for each in self.parents if each.startswith(f"{owner}/"))
        if not git(self.folder / f"{fork}.git", "branch", "--list", branch):
            raise Refusal("The head is invalid")
        if self._list(who, {"head": body["head"]}, None, repo)[1]:
            raise Refusal(f"A pull request already exists for {body['head']}.")
        pull = {"number": len(self.pulls) + 1, "state": "open", "draft": False, "merged_at": None}
        pull.update(repo=repo, fork=fork, branch=branch, by=who, reviews=[], body=None)
        pull["start"] = git(self.folder / f"{repo}.git", "rev-parse", body["base"])
        self._edit(pull, body)
        self._follow_branch(pull)
        self.pulls.append(pull)
        return 201, self._shown(pull)

    def _update(self, who, query, body, repo, number):
        self._edit(self._pull(number), body)
        return 200, self._shown(self._pull(number))

    def _edit(self, pull, body):
        if len(body.get("body", "")) > 65_536:
            raise Refusal("The body is too long")
        pull.update(body)

    def _search(self, who, query, body):
        assert len(query["q"]) <= 256
        (term,) = re.findall(r'"(.*)"', query["q"])
        texts = ((each, f"{each['title']} {each['body']}") for each in self.pulls)
        items = [self._listed(each) for each, text in texts if term in text]
        items = [each for each in items if each["state"] == "open" or "is:open" not in query["q"]]
        return 200, {"total_count": len(items), "incomplete_results": False, "items": items}

    def _review(self, who, query, body, repo, number):
        states = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED"}
        review = {"user": {"login": who}, "state": states.get(body["event"], "COMMENTED")}
        self._pull(number)["reviews"].append(review)
        return 200, review

    def _set_status(self, who, query, body, repo, sha):
        self.statuses.append((sha, {**body, "id": len(self.statuses) + 1}))
        return 201, body

    def _statuses(self, who, query, body, repo, sha):
        return 200, [each for commit, each in reversed(self.statuses) if commit == sha]

    def _check_runs(self, who, query, body, repo, sha):
        return 200, {"check_runs": [each for commit, each in self.jobs if commit == sha]}
