"""Policy files: thresholds for one pair of models, for all tenants or for some."""

import logging
import os
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cache_service.core.policy import Thresholds
from cache_service.matching.models.prepared import FITTED, Manifest

SHIPPED_POLICIES = (FITTED / "policy.json", FITTED / "policy-2.json")
"""One for each shipped judge."""
UNTUNED = Thresholds(0.99)
"""For models that nobody has measured: strict, but with no known bound on false hits."""

Confidence = Annotated[float, Field(ge=0, le=1)]
log = logging.getLogger(__name__)


class Tuned(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pooled: Confidence
    languages: dict[str, Confidence] = {}
    basis: dict[str, Any] = {}
    """How the thresholds were chosen. It never changes a decision."""

    def is_measured_with(self, arithmetic: str) -> bool:
        """Thresholds that were written by hand claim no bound, and so have none to lose."""
        return "certificates" not in self.basis or self.basis.get("arithmetic") == arithmetic


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    embedder: str
    judge: str
    default: Tuned | None = None
    tenants: dict[str, Tuned] = {}

    @classmethod
    def read(cls, path: Path) -> "Policy":
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        """Replace the file in one step, so that a running service never reads half of it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        partial.replace(path)


class Policies:
    """The thresholds in force: the tenant's, else the policy file's default, else the shipped."""

    def __init__(self, path: Path, embedder: Manifest, judge: Manifest) -> None:
        self._path = path
        self._arithmetic = judge.arithmetic
        self._models = (embedder.identity, judge.identity)
        shipped = map(Policy.read, SHIPPED_POLICIES)
        self._shipped = next((policy.default for policy in shipped if self._fits(policy)), None)
        self._policy: Policy | None = None
        self._seen: object = None
        self._problem: str | None = None
        self._started = self._in_use = False
        self.edition = 0.0, ""
        """When the policy in force was written, and its JSON; blank if there is none."""
        self.refresh()
        self._started = True

    @property
    def models(self) -> str:
        """Replicas share a policy only if they agree on this."""
        return ":".join(self._models)

    def adopt(self, written: float, text: str) -> None:
        """Take another replica's `edition`, unless the one here is newer."""
        if written < self.edition[0] or (written, text) == self.edition:
            return
        self.edition = written, text
        try:
            self._policy = Policy.model_validate_json(text) if text else None
            log.info("Using the thresholds that another replica has shared")
        except ValidationError:
            log.warning("Another replica shared thresholds that this release cannot read")

    def _use(self, policy: Policy | None, modified: float) -> None:
        # A change seen while running outranks all before it, whatever the file's time says.
        written = max(time.time(), self.edition[0] + 0.001) if self._started else modified
        self._policy, self._problem = policy, None
        self.edition = written, policy.model_dump_json() if policy else ""

    def _fits(self, policy: Policy) -> bool:
        return (policy.embedder, policy.judge) == self._models

    def _tuned(self, tenant: str | None) -> Tuned | None:
        own = self._policy and (self._policy.tenants.get(tenant or "") or self._policy.default)
        return own or self._shipped

    def thresholds(self, tenant: str | None) -> Thresholds:
        tuned = self._tuned(tenant)
        return Thresholds(tuned.pooled, tuned.languages) if tuned else UNTUNED

    @property
    def warnings(self) -> list[str]:
        found = [self._problem] if self._problem else []
        if self._tuned(None) is None:
            found.append(
                "These models need tuning: the shipped thresholds were chosen for others, so a "
                f"confidence of {UNTUNED.pooled} is required meanwhile. Run `cache-service tune "
                "--max-false-hits 0.02` with the same --config and --data-dir."
            )
        in_force = [self._tuned(None), *(self._policy.tenants.values() if self._policy else ())]
        if any(tuned and not tuned.is_measured_with(self._arithmetic) for tuned in in_force):
            found.append(
                "Some thresholds were chosen with another quantisation of the judge. They stay in "
                "force, but scores differ a little, so run `cache-service tune` to renew the bound."
            )
        return found

    def refresh(self) -> None:
        """Pick up a changed file. A bad one leaves the last good thresholds in force."""
        try:
            stat = self._path.stat()
            if (seen := (stat.st_mtime_ns, stat.st_size, stat.st_ino)) == self._seen:
                return
            self._seen = seen
            policy = Policy.read(self._path)
        except FileNotFoundError:
            if self._in_use:
                self._use(None, 0)
            self._seen = self._problem = None
            self._in_use = False
        except OSError as error:
            self._report(f"cannot be read ({error.strerror})")
        except ValidationError as error:
            first = error.errors()[0]
            self._report(f"is invalid at {'.'.join(map(str, first['loc']))!r}: {first['msg']}")
        else:
            if self._fits(policy):
                self._use(policy, stat.st_mtime)
                self._in_use = True
                log.info("Using the thresholds in %s", self._path)
            else:
                remedy = "run `cache-service tune` again"
                if policy.judge == Policy.read(SHIPPED_POLICIES[0]).judge != self._models[1]:
                    remedy += ', or keep it with models.adapter = "builtin:judge-1"'
                self._report(f"was tuned for other models; {remedy}")

    def _report(self, problem: str) -> None:
        message = f"The policy file {self._path.name} is ignored: it {problem}."
        if message != self._problem:
            log.warning(message)
        self._problem = message
