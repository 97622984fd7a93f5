"""What upstreamer needs of a forge, in terms that belong to none in particular."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from upstreamer.evidence.published import CheckRun, PullState, Review
from upstreamer.git.outgoing import Remote
from upstreamer.git.repository import Repository
from upstreamer.publish.forge.address import Address


class HostedRepository(NamedTuple):
    name: str  # OWNER/NAME
    url: str
    default_branch: str
    family: frozenset[str]  # its own name, and those that it was forked from, in lower case
    is_private: bool
    user_may_push: bool

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]


class Branch(NamedTuple):
    repository: HostedRepository | None  # None once it is deleted
    name: str
    commit: str


@dataclass(frozen=True)
class PullSummary:
    number: int
    url: str
    title: str
    body: str
    author: str

    def is_by(self, login: str) -> bool:
        return self.author.lower() == login.lower()


@dataclass(frozen=True)
class PullRequest(PullSummary):
    state: PullState
    is_draft: bool
    head: Branch
    base: Branch  # at a commit that the pull request was made on


class TokenRights(NamedTuple):
    scopes: frozenset[str] | None  # None if the forge does not tell them
    is_fine_grained: bool  # it then writes only to the repositories of one owner


class Forge(Protocol):
    address: Address

    @property
    def login(self) -> str:
        """The token's user. Raises UnavailableError if there is none."""

    @property
    def upstream(self) -> HostedRepository:
        """The upstream, under its present name if it has moved."""

    def token_rights(self) -> TokenRights: ...

    def find_repository(self, name: str) -> HostedRepository | None: ...

    def fork(self) -> HostedRepository:
        """Fork the upstream, or return the user's existing fork, whatever its name."""

    def remote(self, clone: Repository, hosted: HostedRepository) -> Remote: ...

    def fetch_pull(self, clone: Repository, hosted: HostedRepository, number: int) -> str | None:
        """Fetch a pull request's commits, and return the last one if the forge still has it."""

    def pull(self, link: str | int) -> PullRequest: ...

    def pulls_from(self, owner: str, branch: str) -> list[PullRequest]:
        """The pull requests from this branch of a fork, closed ones included."""

    def search(self, terms: list[str]) -> tuple[list[PullSummary], bool]:
        """Open pull requests that may name one of the terms, and whether the list is complete."""

    def create(
        self, fork: HostedRepository, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest: ...

    def update(self, number: int, title: str | None, body: str | None) -> PullRequest: ...

    def reviews(self, pull: PullRequest) -> tuple[Review, ...]:
        """Where each reviewer stands."""

    def checks(self, pull: PullRequest) -> tuple[CheckRun, ...]: ...
