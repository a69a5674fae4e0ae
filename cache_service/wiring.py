"""The one place where settings become models, adapters and a running cache."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cache_service.cache import Cache
from cache_service.core.errors import SetupError
from cache_service.matching.detect import load_detector
from cache_service.matching.matcher import Matcher
from cache_service.matching.models import Embedder, Judge
from cache_service.matching.policy import Policies
from cache_service.matching.prepared import SHIPPED_ADAPTER, Prepared, prepare
from cache_service.metrics import Metrics
from cache_service.search import SemanticSearch
from cache_service.settings.models import ModelSettings
from cache_service.settings.root import Settings, load_settings
from cache_service.storage.edge import EdgeIndex
from cache_service.storage.ports import Index, Ledger
from cache_service.storage.sqlite import SqliteLedger
from cache_service.upkeep import Upkeep

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Models:
    embedder: Embedder
    judge: Judge


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """The cache, with the parts that routes and commands need beside it."""

    settings: Settings
    cache: Cache
    ledger: Ledger
    index: Index
    matcher: Matcher
    policies: Policies
    upkeep: Upkeep
    metrics: Metrics


def prepare_models(settings: ModelSettings) -> tuple[Prepared, Prepared]:
    return (
        prepare("embedder", settings.embedder, settings.cache_dir),
        prepare("judge", settings.judge, settings.cache_dir, settings.adapter or SHIPPED_ADAPTER),
    )


def load_models(settings: ModelSettings) -> Models:
    prepared_embedder, prepared_judge = prepare_models(settings)
    with ThreadPoolExecutor() as pool:
        judge = pool.submit(Judge, prepared_judge, settings.threads)
        embedder = pool.submit(Embedder, prepared_embedder, settings.threads)
        load_detector()
        return Models(embedder.result(), judge.result())


@contextmanager
def _own(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / "lock", timeout=0, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock.acquire()
    except Timeout:
        raise SetupError(
            f"The data folder {folder} is in use by another cache-service process. Stop that one, "
            "or give this one its own folder with --data-dir."
        ) from None
    except OSError as error:
        raise SetupError(f"Cannot use the data folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@asynccontextmanager
async def open_service(
    settings: Settings, *, models: Models | None = None, clock: Callable[[], float] = time.time
) -> AsyncIterator[Service]:
    folder, options = settings.storage.data_dir, settings.models
    async with AsyncExitStack() as stack:
        stack.enter_context(_own(folder))
        ledger = SqliteLedger(folder / "ledger.sqlite3")
        stack.push_async_callback(ledger.close)
        models = models or await asyncio.to_thread(load_models, options)
        embedder, judge = models.embedder.manifest, models.judge.manifest
        matcher = Matcher(
            models.embedder, models.judge, deadline=options.deadline, queue=options.queue
        )
        stack.callback(matcher.close)
        index = EdgeIndex(folder / "index", embedder.identity, embedder.width)
        stack.push_async_callback(index.close)

        policies = Policies(settings.policy_path, embedder=embedder.identity, judge=judge.identity)
        for warning in policies.warnings:
            log.warning(warning)
        metrics = Metrics()
        upkeep = Upkeep(
            ledger=ledger,
            index=index,
            matcher=matcher,
            policies=policies,
            metrics=metrics,
            clock=clock,
        )
        await stack.enter_async_context(upkeep.running(settings.storage.sweep_interval))
        search = SemanticSearch(
            ledger=ledger,
            index=index,
            matcher=matcher,
            clock=clock,
            candidates=options.candidates,
            judged=options.judged,
        )
        tenants = {name: tenant.rules for name, tenant in settings.tenants.items()}
        yield Service(
            settings=settings,
            cache=Cache(
                tenants=tenants, search=search, policies=policies, upkeep=upkeep, metrics=metrics
            ),
            ledger=ledger,
            index=index,
            matcher=matcher,
            policies=policies,
            upkeep=upkeep,
            metrics=metrics,
        )


@asynccontextmanager
async def open_cache(
    config: str | Path | None = None, *, data_dir: str | Path | None = None
) -> AsyncIterator[Cache]:
    """Run the cache in this process, as `cache-service serve` would but without HTTP."""
    settings = load_settings(
        Path(config) if config else None, data_dir=Path(data_dir) if data_dir else None
    )
    async with open_service(settings) as service:
        yield service.cache
