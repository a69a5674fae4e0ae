"""The one place where settings become models, adapters and a running cache."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from opentelemetry.trace import Tracer

from cache_service.cache.cache import Cache
from cache_service.cache.maintenance.buffers import HitBuffer, ReviewBuffer
from cache_service.cache.maintenance.misses import MissBuffer
from cache_service.cache.maintenance.schedule import maintained
from cache_service.cache.parts import Parts
from cache_service.core.errors import SetupError
from cache_service.matching.agreement import Agreement
from cache_service.matching.detect import load_detector
from cache_service.matching.lexicon import load_lexicon
from cache_service.matching.matcher import Matcher
from cache_service.matching.models.encoders import Embedder, Judge
from cache_service.matching.models.prepared import Manifest, Prepared, prepare
from cache_service.matching.models.runtime import choose_device, usable_cores
from cache_service.matching.policy import Policies
from cache_service.matching.reuse import Reuse
from cache_service.settings.models import ModelSettings
from cache_service.settings.root import Settings, load_settings
from cache_service.settings.storage import StorageSettings
from cache_service.storage.index.follower import Follower
from cache_service.storage.index.memory import MemoryIndex
from cache_service.storage.ports import Index, Ledger
from cache_service.storage.sqlite.ledger import SqliteLedger
from cache_service.telemetry.faults import Faults
from cache_service.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Models:
    embedder: Embedder
    judge: Judge


@dataclass(frozen=True, kw_only=True)
class Service(Parts):
    """The cache's parts, with what routes and commands need beside them."""

    settings: Settings

    @cached_property
    def cache(self) -> Cache:
        return Cache(self)

    def with_settings(self, settings: Settings) -> "Service":
        """Over the same stores and models."""
        tenants = {name: tenant.rules for name, tenant in settings.tenants.items()}
        return replace(self, settings=settings, tenants=tenants)


def prepare_models(settings: ModelSettings) -> tuple[Prepared, Prepared]:
    device = choose_device(settings.device)
    return (
        prepare("embedder", settings.embedder, settings.cache_dir, device=device),
        prepare("judge", settings.judge, settings.cache_dir, settings.adapter_path, device),
    )


def load_models(settings: ModelSettings) -> Models:
    prepared_embedder, prepared_judge = prepare_models(settings)
    threads = settings.threads or usable_cores()
    with ThreadPoolExecutor() as pool:
        judge = pool.submit(Judge, prepared_judge, threads)
        embedder = pool.submit(Embedder, prepared_embedder, threads)
        # Loaded at its first use instead, it would hold up the event loop.
        detector = pool.submit(load_detector)
        load_lexicon()
        detector.result()
        return Models(embedder.result(), judge.result())


class _FolderInUseError(SetupError):
    pass


@contextmanager
def _own(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / "lock", timeout=0, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock.acquire()
    except Timeout:
        raise _FolderInUseError(
            f"The data folder {folder} is in use by another cache-service process. Stop that one, "
            "or give this one its own folder with --data-dir."
        ) from None
    except OSError as error:
        raise SetupError(f"Cannot use the data folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _own_a_folder(stack: AsyncExitStack, storage: StorageSettings) -> Path:
    """With Redis the folder holds only an index, so replicas on one machine each take their own."""
    folder = storage.data_dir
    if storage.redis_url is None:
        stack.enter_context(_own(folder))
    elif storage.qdrant_url is None:
        for number in itertools.count(1):
            folder = storage.data_dir / f"replica-{number}"
            with suppress(_FolderInUseError):
                stack.enter_context(_own(folder))
                break
    return folder


def open_ledger(settings: Settings) -> Ledger:
    """The caller closes it. The clients of servers are imported only where they are used."""
    storage = settings.storage
    if storage.redis_url is None:
        return SqliteLedger(storage.ledger_path)
    from cache_service.storage.redis.ledger import RedisLedger
    from cache_service.storage.redis.link import RedisLink

    link = RedisLink(
        storage.redis_url.get_secret_value(),
        namespace=storage.namespace,
        timeout=storage.timeout,
        wait_replicas=storage.redis_wait_replicas,
        lossless=storage.redis_lossless,
    )
    return RedisLedger(link, settings.tenants)


def _open_index(storage: StorageSettings, folder: Path, embedder: Manifest) -> Index:
    if storage.qdrant_url is None:
        return MemoryIndex(folder / "index", embedder.identity, embedder.width)
    from qdrant_client import AsyncQdrantClient

    from cache_service.storage.index.qdrant import SETUP_TIMEOUT, QdrantIndex

    client = AsyncQdrantClient(
        url=str(storage.qdrant_url).rstrip("/"),
        # For a URL without a port the client would choose 6333, and not the scheme's own.
        port=storage.qdrant_url.port,
        api_key=storage.qdrant_api_key.get_secret_value() if storage.qdrant_api_key else None,
        timeout=SETUP_TIMEOUT,
        check_compatibility=False,
    )
    return QdrantIndex(
        client,
        namespace=storage.namespace,
        embedder=embedder.identity,
        dimensions=embedder.width,
        timeout=storage.timeout,
    )


@asynccontextmanager
async def open_service(
    settings: Settings,
    *,
    models: Models | None = None,
    clock: Callable[[], float] = time.time,
    tracer: Tracer | None = None,
    maintain: bool = True,
) -> AsyncIterator[Service]:
    """Without `maintain`, the caller runs `maintaining` for as long as it uses the service."""
    storage, options = settings.storage, settings.models
    async with AsyncExitStack() as stack:
        folder = _own_a_folder(stack, storage)
        ledger = open_ledger(settings)
        stack.push_async_callback(ledger.close)
        models = models or await asyncio.to_thread(load_models, options)
        embedder, judge = models.embedder.manifest, models.judge.manifest
        matcher = Matcher(
            models.embedder, models.judge, deadline=options.deadline, queue=options.queue
        )
        stack.callback(matcher.close)
        index = _open_index(storage, folder, embedder)
        stack.push_async_callback(index.close)

        policies = Policies(settings.policy_path, embedder, judge)
        for warning in policies.warnings:
            log.warning(warning)
        metrics = Metrics(tracer)
        service = Service(
            settings=settings,
            tenants={name: tenant.rules for name, tenant in settings.tenants.items()},
            ledger=ledger,
            index=index,
            follower=Follower(ledger, index, embedder.identity, metrics.index_rebuilds.inc),
            matcher=matcher,
            agreement=Agreement(),
            reuse=Reuse(matcher),
            policies=policies,
            hits=HitBuffer(ledger, clock),
            reviews=ReviewBuffer(ledger),
            misses=MissBuffer(ledger, matcher, clock),
            metrics=metrics,
            faults=Faults(metrics),
            clock=clock,
            candidates=options.candidates,
            judged=options.judged,
        )
        if maintain:
            await stack.enter_async_context(maintaining(service))
        yield service


def maintaining(service: Service) -> AbstractAsyncContextManager[None]:
    """The background jobs, for this service's tenants."""
    storage = service.settings.storage
    service.ledger.add_tenants(service.tenants)
    shared = storage.redis_url is not None
    return maintained(service, sweep_interval=storage.sweep_interval, shared=shared)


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
