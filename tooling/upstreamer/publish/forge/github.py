"""The `Forge` protocol on GitHub's REST API. Gitea spells a few fields differently."""

from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from upstreamer.base.errors import UnavailableError
from upstreamer.evidence.published import CheckRun, CheckState, PullState, Review, ReviewState
from upstreamer.git.outgoing import Remote
from upstreamer.git.repository import Repository
from upstreamer.publish.forge.address import Address
from upstreamer.publish.forge.client import Client, NotFoundError
from upstreamer.publish.forge.interface import (
    Branch,
    HostedRepository,
    PullRequest,
    PullSummary,
    TokenRights,
)
from upstreamer.publish.forge.token import find_token, how_to_sign_in
from upstreamer.workspace.cache import Cache

_REVIEWS: dict[str, ReviewState] = {
    "APPROVED": "approved",
    **dict.fromkeys(["CHANGES_REQUESTED", "REQUEST_CHANGES"], "changes-requested"),
    **dict.fromkeys(["COMMENTED", "COMMENT", "DISMISSED"], "commented"),
}
_CHECKS: dict[str | None, CheckState] = {
    "success": "passed",
    **dict.fromkeys(["pending", None], "pending"),
    **dict.fromkeys(["neutral", "skipped"], "skipped"),
}


class _User(Struct):
    login: str


class _Named(Struct):
    full_name: str


class _Permissions(Struct):
    push: bool = False


class _Repo(_Named):
    clone_url: str
    default_branch: str
    parent: _Named | None = None
    source: _Named | None = None
    private: bool = False
    permissions: _Permissions | None = None

    def neutral(self) -> HostedRepository:
        family = (repo.full_name.lower() for repo in (self, self.parent, self.source) if repo)
        return HostedRepository(
            self.full_name,
            self.clone_url,
            self.default_branch,
            frozenset(family),
            is_private=self.private,
            user_may_push=bool(self.permissions and self.permissions.push),
        )


class _Ref(Struct):
    ref: str
    sha: str
    label: str | None = None
    repo: _Repo | None = None

    def neutral(self, commit: str | None = None) -> Branch:
        # Once the branch is deleted, Gitea keeps its name only in the label.
        name = self.label if self.label and self.ref.startswith("refs/pull/") else self.ref
        return Branch(self.repo.neutral() if self.repo else None, name, commit or self.sha)


class _Issue(Struct):
    number: int
    html_url: str
    title: str
    body: str | None = None
    user: _User | None = None

    def summary(self) -> PullSummary:
        author = self.user.login if self.user else ""
        return PullSummary(self.number, self.html_url, self.title, self.body or "", author)


class _Pull(_Issue, kw_only=True):
    state: str
    head: _Ref
    base: _Ref
    draft: bool = False
    merged_at: str | None = None
    merge_base: str | None = None  # Gitea's `base.sha` is the branch's tip

    def neutral(self) -> PullRequest:
        state: PullState = (
            "open" if self.state == "open" else "merged" if self.merged_at else "closed"
        )
        head, base = self.head.neutral(), self.base.neutral(self.merge_base)
        return PullRequest(
            **vars(self.summary()), state=state, is_draft=self.draft, head=head, base=base
        )


class _SearchPage(Struct):
    items: list[_Issue]
    total_count: int
    incomplete_results: bool


class _Review(Struct):
    state: str
    user: _User | None = None
    dismissed: bool = False


class _CommitStatus(Struct):
    id: int
    context: str
    state: str | None = None
    status: str | None = None


class _CheckRun(Struct):
    name: str
    conclusion: str | None = None


class _CheckRunPage(Struct):
    check_runs: list[_CheckRun]


class GitHub:
    def __init__(self, address: Address, cache: Cache) -> None:
        self.address, self._token = address, find_token(address.host)
        if self._token and not self._token.may_go_to(address.api):
            raise UnavailableError(f"{address.api} is not encrypted, so it gets no token")
        self._client = Client(address.api, self._token, cache.replies, cache.say)

    @cached_property
    def login(self) -> str:
        if self._token is None:
            host = self.address.host
            raise UnavailableError(f"there is no token for {host}", how_to_sign_in(host))
        return self._client.get("/user", _User).login

    @cached_property
    def upstream(self) -> HostedRepository:
        return self._client.get(f"/repos/{self.address.repository}", _Repo).neutral()

    def token_rights(self) -> TokenRights:
        is_fine_grained = bool(self._token and self._token.value.startswith("github_pat_"))
        listed = self._client.header("/user", "X-OAuth-Scopes")
        if listed is None or is_fine_grained:
            return TokenRights(None, is_fine_grained)
        return TokenRights(frozenset(listed.replace(",", " ").split()), is_fine_grained)

    def find_repository(self, name: str) -> HostedRepository | None:
        with suppress(NotFoundError):
            return self._client.get(f"/repos/{name}", _Repo).neutral()
        return None

    def fork(self) -> HostedRepository:
        return self._client.write("POST", self._path("forks"), {}, _Repo).neutral()

    def remote(self, clone: Repository, hosted: HostedRepository) -> Remote:
        return Remote(
            clone, hosted.url, self._token.git_settings(hosted.url) if self._token else {}
        )

    def fetch_pull(self, clone: Repository, hosted: HostedRepository, number: int) -> str | None:
        return self.remote(clone, hosted).fetch(f"refs/pull/{number}/head")

    def pull(self, link: str | int) -> PullRequest:
        repository, number = self.address.locate(link)
        return self._client.get(f"/repos/{repository}/pulls/{number}", _Pull).neutral()

    def pulls_from(self, owner: str, branch: str) -> list[PullRequest]:
        listed = self._client.items(
            self._path("pulls"), list[_Pull], state="all", head=f"{owner}:{branch}"
        )
        return [  # Gitea ignores `head`
            pull
            for pull in map(_Pull.neutral, listed)
            if pull.head.name == branch
            and (fork.owner if (fork := pull.head.repository) else pull.author).lower()
            == owner.lower()
        ]

    def search(self, terms: list[str]) -> tuple[list[PullSummary], bool]:
        scope = f"repo:{self.upstream.name} is:pr is:open in:title,body"
        try:
            pages = [  # one term at a time: how OR binds depends on GitHub's version
                self._client.get("/search/issues", _SearchPage, q=f'{scope} "{term}"', per_page=100)
                for term in terms
            ]
        except NotFoundError:  # Gitea has no search
            every = self._client.items(self._path("pulls"), list[_Issue], state="open")
            return [issue.summary() for issue in every], True
        is_cut = any(
            page.incomplete_results or page.total_count != len(page.items) for page in pages
        )
        return list({issue.summary() for page in pages for issue in page.items}), not is_cut

    def create(
        self, fork: HostedRepository, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        fields = {"head": f"{fork.owner}:{branch}", "base": base, "title": title, "body": body}
        if fork.owner == self.upstream.owner and fork.name != self.upstream.name:
            fields["head_repo"] = fork.name
        return self._client.write(
            "POST", self._path("pulls"), {**fields, "draft": draft}, _Pull
        ).neutral()

    def update(self, number: int, title: str | None, body: str | None) -> PullRequest:
        fields = {name: text for name, text in {"title": title, "body": body}.items() if text}
        return self._client.write("PATCH", self._path(f"pulls/{number}"), fields, _Pull).neutral()

    def reviews(self, pull: PullRequest) -> tuple[Review, ...]:
        latest: dict[str, ReviewState] = {}
        path = self._path(f"pulls/{pull.number}/reviews", pull.base.repository)
        for review in self._client.items(path, list[_Review]):
            if review.user and (state := _REVIEWS.get(review.state)):
                if review.dismissed or review.state == "DISMISSED":
                    latest[review.user.login] = "commented"
                # A comment takes back neither an approval nor an objection.
                elif state != "commented" or review.user.login not in latest:
                    latest[review.user.login] = state
        return tuple(Review(reviewer, state) for reviewer, state in latest.items())

    def checks(self, pull: PullRequest) -> tuple[CheckRun, ...]:
        path = self._path(f"commits/{pull.head.commit}", pull.base.repository)
        # Not the combined status, which Gitea cuts off at one page with no link to the next.
        statuses = self._client.items(f"{path}/statuses", list[_CommitStatus])
        oldest_first = sorted(statuses, key=lambda status: status.id)
        states = list(
            {entry.context: entry.state or entry.status for entry in oldest_first}.items()
        )
        with suppress(NotFoundError):
            for page in self._client.pages(f"{path}/check-runs", _CheckRunPage, per_page=100):
                states += [(run.name, run.conclusion) for run in page.check_runs]
        return tuple(CheckRun(name, _CHECKS.get(state, "failed")) for name, state in states)

    def _path(self, resource: str, hosted: HostedRepository | None = None) -> str:
        return f"/repos/{(hosted or self.upstream).name}/{resource}"
