"""The fields that we read of the forge's replies. Gitea spells a few differently, or omits them."""

from msgspec import Struct

from upstreamer.model.publication import CheckRun, CheckState, PullState, Review, ReviewState

_REVIEWS: dict[str, ReviewState] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes-requested",
    "REQUEST_CHANGES": "changes-requested",
    "COMMENTED": "commented",
    "COMMENT": "commented",
    "DISMISSED": "commented",
}
_CHECKS: dict[str | None, CheckState] = {
    "success": "passed",
    "pending": "pending",
    None: "pending",
    "neutral": "skipped",
    "skipped": "skipped",
}


class User(Struct, frozen=True):
    login: str


class Named(Struct, frozen=True):
    full_name: str


class Repo(Struct, frozen=True):
    full_name: str
    clone_url: str
    default_branch: str
    parent: Named | None = None
    source: Named | None = None

    @property
    def owner(self) -> str:
        return self.full_name.partition("/")[0]

    def shares_history_with(self, other: "Repo") -> bool:
        """Whether the forge counts the two as forks of each other, or of a third."""
        ours, theirs = (
            {each.full_name.lower() for each in (repo, repo.parent, repo.source) if each}
            for repo in (self, other)
        )
        return bool(ours & theirs)


class End(Struct, frozen=True):
    ref: str
    sha: str
    label: str | None = None
    repo: Repo | None = None

    @property
    def branch(self) -> str:
        """Once the branch is deleted, Gitea keeps its name only in the label."""
        return self.label if self.label and self.ref.startswith("refs/pull/") else self.ref


class Listed(Struct, frozen=True):
    number: int
    html_url: str
    title: str
    body: str | None = None
    user: User | None = None

    def is_by(self, login: str) -> bool:
        return self.user is not None and self.user.login.lower() == login.lower()


class Pull(Listed, frozen=True, kw_only=True):
    state: str
    head: End
    base: End
    draft: bool = False
    merged_at: str | None = None
    merge_base: str | None = None

    @property
    def standing(self) -> PullState:
        return "open" if self.state == "open" else "merged" if self.merged_at else "closed"


class Found(Struct, frozen=True):
    items: list[Listed]
    total_count: int
    incomplete_results: bool


class Verdict(Struct, frozen=True):
    state: str
    user: User | None = None
    dismissed: bool = False


class Status(Struct, frozen=True):
    id: int
    context: str
    state: str | None = None
    status: str | None = None

    @property
    def check(self) -> CheckRun:
        return CheckRun(self.context, _CHECKS.get(self.state or self.status, "failed"))


class Job(Struct, frozen=True):
    name: str
    conclusion: str | None = None

    @property
    def check(self) -> CheckRun:
        return CheckRun(self.name, _CHECKS.get(self.conclusion, "failed"))


class Jobs(Struct, frozen=True):
    check_runs: list[Job]


def latest_reviews(verdicts: list[Verdict]) -> tuple[Review, ...]:
    """One for each reviewer. A comment takes back neither an approval nor an objection."""
    latest: dict[str, ReviewState] = {}
    for each in verdicts:
        if each.user and (state := _REVIEWS.get(each.state)):
            if each.dismissed or each.state == "DISMISSED":
                latest[each.user.login] = "commented"
            elif state != "commented" or each.user.login not in latest:
                latest[each.user.login] = state
    return tuple(Review(*each) for each in latest.items())
