"""A throwaway copy of the user's service: their models, rules and thresholds, and no data."""

import hashlib
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from cache_service import wiring
from cache_service.cache.maintenance.health import check_health
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.limits import MAX_TTL
from cache_service.core.policy import Mode, Thresholds
from cache_service.core.question import DEFAULT_TENANT, Question, digest
from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult, StoreResult
from cache_service.matching.policy import Policies
from cache_service.settings.root import Settings
from cache_service.settings.storage import StorageSettings
from cache_service.settings.tenants import TenantSettings
from cache_service.tuning.measure.memo import Memo

_DECIDING_CODE = (
    "cache/*.py",
    "core/*.py",
    "matching/**/*.py",
    "matching/fitted/kinds.json",
    "tuning/measure/scoring.py",
)
_DECIDING_LIBRARIES = ("babel", "cn2an", "onnxruntime", "py3langid", "text2num", "tokenizers")
_PATIENCE = 600.0
"""A busy machine must slow a measurement down, and never change it."""

T = TypeVar("T")


class Bench:
    """Of the data folder it reads only the policy file, so a service may be running there."""

    def __init__(self, settings: Settings, tenant: str | None = None) -> None:
        if tenant is not None and tenant not in settings.tenants:
            raise InvalidInputError(
                "--tenant",
                f"{tenant!r} is not in the settings, which have {', '.join(settings.tenants)}. "
                "Pass the service's --config",
            )
        self.settings = settings
        self.tenant = tenant or DEFAULT_TENANT
        self._tenant_settings = settings.tenants.get(self.tenant, TenantSettings())
        self.rules = self._tenant_settings.rules
        self.embedder, self.judge = (p.manifest for p in wiring.prepare_models(settings.models))
        self.policies = Policies(settings.policy_path, self.embedder, self.judge)
        self.memo = Memo(settings.models.cache_dir)
        guards = sorted(self.rules.disabled_guards), [*map(asdict, self.rules.own_rules)]
        self._version = digest(asdict(self.embedder), asdict(self.judge), _code_version(), guards)

    def close(self) -> None:
        self.memo.close()

    def in_force(self, tuned: Thresholds | None = None) -> Thresholds:
        """What the tenant's lookups require, under the policy file or else under `tuned`."""
        tuned, least = tuned or self.policies.thresholds(self.tenant), self.rules.min_confidence
        languages = {tag: max(value, least) for tag, value in tuned.languages.items()}
        return Thresholds(max(tuned.pooled, least), languages)

    def key(self, *parts: object) -> str:
        """A key in the memo, for a result that only these models and this code would give."""
        return digest(self._version, parts)

    def run_key(self, *parts: object) -> str:
        """The key of a whole run, where what is stored and served depends on every setting."""
        models = self.settings.models
        limits = (models.candidates, models.judged)
        code = _code_version(("tuning/measure/*.py",))
        return self.key(
            code,
            asdict(self.rules) | {"disabled_guards": None},
            asdict(self.in_force()),
            limits,
            parts,
        )

    @cached_property
    def _models(self) -> wiring.Models:
        return wiring.load_models(self.settings.models)

    def question(self, query: str, language: str | None, scope: Sequence[str] = ()) -> Question:
        """It has a user, so that the personal guard does not hide what the judge would say."""
        return Question(query, tenant=self.tenant, scope=scope, user="eval", language=language)

    @asynccontextmanager
    async def service(
        self,
        *,
        mode: Mode = "semantic",
        bounded: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> AsyncIterator[wiring.Service]:
        """An empty service. Unless `bounded` by the tenant's quotas, it evicts nothing."""
        changes: dict[str, object] = {
            "mode": mode,
            "require_documents": False,
            "list_misses": False,
        }
        if not bounded:
            changes |= {"max_entries": 1 << 40, "max_bytes": 1 << 50, "ttl": MAX_TTL}
        with tempfile.TemporaryDirectory(prefix="cache-service-") as folder:
            scratch = self.settings.model_copy(
                update={
                    "storage": StorageSettings(data_dir=Path(folder)),
                    "policy_file": self.settings.policy_path,
                    "models": self.settings.models.model_copy(update={"deadline": _PATIENCE}),
                    "tenants": {self.tenant: self._tenant_settings.model_copy(update=changes)},
                }
            )
            async with wiring.open_service(scratch, models=self._models, clock=clock) as service:
                yield service

    async def lookup(self, service: wiring.Service, question: Question) -> LookupResult:
        """A fault ends the run: counted as a miss, it would flatter the false-hit rate."""
        result = await service.cache.lookup(replace(question, tenant=self.tenant))
        if result.reason is Reason.UNAVAILABLE:
            faults = await check_health(service)
            raise UnavailableError("lookup", "; ".join(filter(None, faults.values())) or "failed")
        return result

    async def store(
        self, service: wiring.Service, question: Question, answer: object
    ) -> StoreResult:
        """With no ttl, as a bot would. Only a personal question, which needs one, gets it."""
        stored = await service.cache.store(question, answer)
        if stored.reason is Reason.PERSONAL:
            stored = await service.cache.store(question, answer, ttl=service.rules(self.tenant).ttl)
        return stored


def _code_version(patterns: Sequence[str] = _DECIDING_CODE) -> str:
    hasher = hashlib.sha256(repr([version(name) for name in _DECIDING_LIBRARIES]).encode())
    for pattern in patterns:
        for path in sorted(Path(wiring.__file__).parent.glob(pattern)):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()


def progress(items: Sequence[T], doing: str) -> Iterable[T]:
    """A bar on stderr, once a run has lasted two seconds."""
    return tqdm(items, desc=doing, unit="", delay=2, mininterval=1, leave=False)
