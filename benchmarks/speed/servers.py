"""Starts the service and its baselines, each as one process on a free loopback port."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.speed.load import KEY
from tests.support import COMMAND

MODEL = "gpt-4o-mini"
_PEERS = Path(__file__).parents[1] / "peers"


@dataclass
class Server:
    url: str
    process: psutil.Process

    @property
    def resident(self) -> int:
        return self.process.memory_info().rss


@contextmanager
def _listening(command: list, folder: Path, env: dict[str, str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / f"{port}.log"
    own = {k: v for k, v in os.environ.items() if not k.startswith("CACHE_SERVICE_")}
    with log.open("wb") as output:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        child = psutil.Popen([*command, *address], stdout=output, stderr=output, env=own | env)
    try:
        while True:
            if child.poll() is not None:
                raise RuntimeError(f"{command[0]} stopped:\n{log.read_text()}")
            with socket.socket() as caller:
                if caller.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield Server(f"http://127.0.0.1:{port}", child)
    finally:
        child.terminate()
        child.wait()


UNGUARDED = 'disabled_guards = ["personal", "time_bound", "creative", "wording"]'
"""Otherwise the questions that these refuse would count as quick misses."""


def service(folder: Path, settings: str = ""):
    """`settings` go on from the table of the one tenant, `bench`, which never skips the models."""
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "cache.toml"
    own = f'[tenants.bench]\napi_keys = ["{KEY}"]\nlookup_budget = 60'
    config.write_text(f"{own}\n{settings}")
    return _listening([COMMAND, "serve", "--config", config, "--data-dir", folder], folder, {})


def stand_in(folder: Path, name: str, **env: str):
    app = f"benchmarks.speed.stand_ins:{name}"
    return _listening([sys.executable, "-m", "uvicorn", app, "--no-access-log"], folder, env)


def litellm(folder: Path, peers: Path, backend: str):
    """Its fastest cache, the one in its own memory, and no database."""
    model = {"model": f"openai/{MODEL}", "api_base": f"{backend}/v1", "api_key": "none"}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "litellm_settings": {"cache": True, "cache_params": {"type": "local"}},
        "general_settings": {"master_key": KEY},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "litellm.yaml").write_text(json.dumps(settings))
    command = [peers / "litellm/bin/litellm", "--config", folder / "litellm.yaml"]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    return _listening([*command, "--telemetry", "False"], folder, env)


def library(folder: Path, peers: Path, job: str, **arguments: object):
    """Run a function of peers/libraries.py in the libraries' environment."""
    folder.mkdir(parents=True, exist_ok=True)
    asked, result = folder / "asked.json", folder / "result.json"
    asked.write_text(json.dumps(arguments))
    python = (peers / "libraries/bin/python").absolute()
    command = [python, _PEERS / "libraries.py", job, asked, result]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if ran.returncode:
        raise RuntimeError(f"The baseline {job} failed:\n{ran.stderr}")
    return json.loads(result.read_text())
