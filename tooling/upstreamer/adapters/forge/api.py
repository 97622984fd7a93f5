"""The calls that upstreamer makes to a forge."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from upstreamer.adapters.forge import replies
from upstreamer.adapters.forge.address import Address
from upstreamer.adapters.forge.client import Client, RefusedError
from upstreamer.adapters.forge.replies import Listed, Pull, Repo
from upstreamer.adapters.forge.token import find, how_to_give
from upstreamer.adapters.store.cache import Cache
from upstreamer.model.errors import UnavailableError
from upstreamer.model.publication import CheckRun, Review


@contextmanager
def _if_there() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.status != 404:
            raise


class Forge:
    def __init__(self, address: Address, cache: Cache) -> None:
        self.address = address
        self.token = find(address.host)
        if self.token and not self.token.belongs_to(address.api):
            raise UnavailableError(f"{address.api} is not encrypted, so it gets no token")
        self._client = Client(address.api, self.token, cache.replies, cache.say)

    @cached_property
    def login(self) -> str:
        if self.token is None:
            host = self.address.host
            raise UnavailableError(f"there is no token for {host}", how_to_give(host))
        return self._client.get("/user", replies.User).login

    @cached_property
    def upstream(self) -> Repo:
        """Under its present name, if it has moved."""
        return self._client.get(f"/repos/{self.address.repository}", Repo)

    def git_settings(self, url: str) -> dict[str, str]:
        return self.token.git_settings(url) if self.token else {}

    def find_repository(self, name: str) -> Repo | None:
        with _if_there():
            return self._client.get(f"/repos/{name}", Repo)
        return None

    def fork(self) -> Repo:
        """GitHub gives the user's fork if there is one, whatever its name."""
        return self._client.write("POST", f"/repos/{self.upstream.full_name}/forks", {}, Repo)

    def pull(self, link: str | int) -> Pull:
        repository, number = self.address.pull(link)
        return self._client.get(f"/repos/{repository}/pulls/{number}", Pull)

    def pulls_from(self, owner: str, branch: str) -> list[Pull]:
        """Closed ones too. Gitea ignores `head`, so the list is filtered here."""
        listed = self._client.every(self._pulls, list[Pull], state="all", head=f"{owner}:{branch}")
        return [
            each
            for each in listed
            if each.head.branch == branch
            and (
                each.head.repo.owner.lower() == owner.lower()
                if each.head.repo
                else each.is_by(owner)
            )
        ]

    def open_pulls_naming(self, terms: list[str]) -> tuple[list[Listed], bool]:
        """Candidates, and whether the search saw them all. Gitea has none, so gives every one."""
        found: dict[int, Listed] = {}
        complete = True
        with _if_there():
            for term in terms:  # one at a time: how OR binds depends on GitHub's version
                query = f'repo:{self.upstream.full_name} is:pr is:open in:title,body "{term}"'
                page = self._client.get("/search/issues", replies.Found, q=query, per_page=100)
                found.update({each.number: each for each in page.items})
                complete &= not page.incomplete_results and page.total_count == len(page.items)
            return list(found.values()), complete
        return list(self._client.every(self._pulls, list[Listed], state="open")), True

    def create(self, fork: Repo, branch: str, base: str, fields: Mapping[str, object]) -> Pull:
        where: dict[str, object] = {"head": f"{fork.owner}:{branch}", "base": base}
        if fork.owner == self.upstream.owner and fork.full_name != self.upstream.full_name:
            where["head_repo"] = fork.full_name
        return self._client.write("POST", self._pulls, {**where, **fields}, Pull)

    def update(self, pull: Pull, fields: Mapping[str, object]) -> Pull:
        return self._client.write("PATCH", f"{self._pulls}/{pull.number}", fields, Pull)

    def reviews(self, pull: Pull) -> tuple[Review, ...]:
        path = f"{self._base_of(pull)}/pulls/{pull.number}/reviews"
        return replies.latest_reviews(list(self._client.every(path, list[replies.Verdict])))

    def checks(self, pull: Pull) -> tuple[CheckRun, ...]:
        path = f"{self._base_of(pull)}/commits/{pull.head.sha}"
        # Not the combined status, which Gitea cuts off at one page with no link to the next.
        statuses = self._client.every(f"{path}/statuses", list[replies.Status])
        latest = {each.context: each.check for each in sorted(statuses, key=lambda each: each.id)}
        found = list(latest.values())
        with _if_there():
            for jobs in self._client.pages(f"{path}/check-runs", replies.Jobs, per_page=100):
                found += [each.check for each in jobs.check_runs]
        return tuple(found)

    @property
    def _pulls(self) -> str:
        return f"/repos/{self.upstream.full_name}/pulls"

    def _base_of(self, pull: Pull) -> str:
        return f"/repos/{(pull.base.repo or self.upstream).full_name}"
