"""GitHub's push webhook: its signature, and the paths that a push changed."""

import hmac

from pydantic import BaseModel

from cache_service.api.routes.schemas import example
from cache_service.core.documents import Step
from cache_service.core.limits import check_name
from cache_service.settings.tenants import GitHubSettings

MAX_BODY_BYTES = 25 << 20
# GitHub cuts a payload's lists at these lengths, without saying that it did.
_MAX_COMMITS = 2_048
_MAX_FILES = 3_000


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return hmac.compare_digest(expected.encode(), signature.encode())


class Commit(BaseModel):
    added: list[str] = []
    modified: list[str] = []
    removed: list[str] = []

    @property
    def paths(self) -> list[str]:
        return [*self.added, *self.modified, *self.removed]


class Repository(BaseModel):
    full_name: str
    default_branch: str | None = None


class Push(BaseModel):
    """The fields that matter here. GitHub sends many more."""

    model_config = example(
        ref="refs/heads/main",
        repository={"full_name": "acme/handbook", "default_branch": "main"},
        commits=[{"added": [], "modified": ["policies/refunds.md"], "removed": []}],
    )

    ref: str
    repository: Repository
    before: str | None = None
    after: str | None = None
    forced: bool = False
    created: bool = False
    deleted: bool = False
    commits: list[Commit] = []
    head_commit: Commit | None = None

    def counts_for(self, wanted: GitHubSettings) -> bool:
        if wanted.repository and wanted.repository.lower() != self.repository.full_name.lower():
            return False
        branch = wanted.branch or self.repository.default_branch
        return self.ref in [f"refs/heads/{b}" for b in ([branch] if branch else ["main", "master"])]

    def step(self) -> Step | None:
        """GitHub never sends a push again, so a lost one shows only as a gap before the next."""
        if not (self.before and self.after):
            return None
        source = f"github:{self.repository.full_name.lower()}:{self.ref}"
        check_name("ref", source)
        check_name("after", self.after)
        return Step(source, self.before, self.after)

    def changed_paths(self) -> set[str] | None:
        """None when the payload may not list them all."""
        commits = [*self.commits, *([self.head_commit] if self.head_commit else [])]
        truncated = len(self.commits) >= _MAX_COMMITS or any(
            len(commit.paths) >= _MAX_FILES for commit in commits
        )
        if self.forced or self.created or self.deleted or truncated:
            return None
        return {path for commit in commits for path in commit.paths}
