"""`serve` and `prepare`."""

import gc
import logging
import signal
import socket
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.cli.common import Config, DataDir, plain_errors
from cache_service.core.errors import SetupError

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from cache_service.settings.root import Settings

_HANG_UP = getattr(signal, "SIGHUP", None)

log = logging.getLogger(__name__)


def serve(
    config: Config = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8080,
    data_dir: DataDir = None,
) -> None:
    """Run the service. The first start downloads and prepares the models.

    SIGHUP reads the settings again.
    """
    if _HANG_UP is not None:
        signal.signal(_HANG_UP, signal.SIG_IGN)

    import asyncio

    import uvicorn

    from cache_service.api.auth import is_loopback
    from cache_service.settings.root import load_settings
    from cache_service.telemetry.logs import log_handler
    from cache_service.telemetry.traces import open_tracer

    with plain_errors():
        read = partial(load_settings, config, data_dir=data_dir)
        settings = read()
        if settings.keyless and not is_loopback(host):
            raise SetupError(
                f"Refusing to listen on {host} with no API key: only loopback is allowed. Add "
                "[tenants.NAME] with api_keys to the settings, or use --host 127.0.0.1."
            )
        logging.basicConfig(handlers=[log_handler(settings.logs.format)], force=True)
        logging.captureWarnings(True)
        loops = uvicorn.Config("", log_config=None).get_loop_factory()
        with (
            open_tracer() as tracer,
            _bind(host, port) as listener,
            asyncio.Runner(loop_factory=loops) as runner,
        ):
            runner.run(_run(settings, read, listener, tracer))


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port now, so that a clash shows before the models take their time."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Without uvloop nothing else sets this, and a stream's first event would wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise SetupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return listener


async def _run(
    settings: "Settings",
    read: Callable[[], "Settings"],
    listener: socket.socket,
    tracer: "Tracer | None",
) -> None:
    import asyncio

    # A signal that comes while the models load, or during a reload, is acted on afterwards.
    signalled = asyncio.Event()
    if _HANG_UP is not None:
        asyncio.get_running_loop().add_signal_handler(_HANG_UP, signalled.set)

    from cache_service.api.listening import acceptors, favour_the_event_loop
    from cache_service.api.reload import Reloadable
    from cache_service.api.server import Server
    from cache_service.wiring import open_service

    async def reload_when_signalled() -> None:
        while await signalled.wait():
            signalled.clear()
            await app.reload()

    async with (
        open_service(settings, tracer=tracer, maintain=False) as service,
        (app := Reloadable(service, read)).running(),
    ):
        # What is loaded by now stays for good, and a full collection of it would stall requests.
        gc.freeze()
        favour_the_event_loop()
        # Uvicorn raises the signal again once it has drained, which would skip closing the stores.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: None)
        host, port = listener.getsockname()[:2]
        listener.listen()
        address = f"[{host}]" if ":" in host else host
        log.info("Ready at http://%s:%d, with data in %s", address, port, settings.storage.data_dir)
        reloading = asyncio.create_task(reload_when_signalled())
        try:
            await Server(app).serve(acceptors(listener))
        finally:
            reloading.cancel()


def prepare(config: Config = None) -> None:
    """Download and prepare the models, without serving."""
    from cache_service.settings.root import load_settings
    from cache_service.wiring import prepare_models

    with plain_errors():
        for prepared in prepare_models(load_settings(config).models):
            typer.echo(f"{prepared.manifest.name} is ready in {prepared.folder}")
