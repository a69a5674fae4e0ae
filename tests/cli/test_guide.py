"""docs/guide.md, run as its reader would run it."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8")
MARK = "--- next block ---\n"


@pytest.mark.usefixtures("models")
def test_the_commands_run_and_print_what_the_guide_shows(tmp_path):
    steps = re.findall(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", GUIDE, re.S)
    script = f"echo '{MARK.strip()}'\n".join(commands for commands, _ in steps)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with (
        socket.create_server(("127.0.0.1", 0)) as free,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        ports = {"8080": free.getsockname()[1], "8000": other.getsockname()[1]}
    script = re.sub("|".join(ports), lambda found: str(ports[found[0]]), script)
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CACHE_SERVICE_MODELS__DEADLINE": "120",
        "CACHE_SERVICE_PROXY__LOOKUP_BUDGET": "120",
    }
    out, errors = tmp_path / "out", tmp_path / "errors"
    with out.open("wb") as stdout, errors.open("wb") as stderr:
        shell = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        assert shell.wait(600) == 0, out.read_text("utf-8") + errors.read_text("utf-8")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    for (commands, shown), printed in zip(steps, out.read_text("utf-8").split(MARK), strict=True):
        assert not shown or printed == shown, commands
    assert '"shop"' in (tmp_path / "my-bot" / "trial.json").read_text("utf-8")
