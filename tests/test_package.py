"""The wheel, the demo and the documented Python example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import PARAPHRASE, STORED, serve_process

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("models")


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_serves_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    shutil.rmtree(source)
    assert (site / "cache_service" / "evalsets" / "test.jsonl").is_file()

    def files(package):
        found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(package) for path in found}

    assert files(ROOT / "cache_service") <= files(site / "cache_service")

    command = site / "bin" / "cache-service"
    with serve_process(tmp_path, command=command, env={"PYTHONPATH": str(site)}) as process:
        process.client.post("/v1/store", json={"query": STORED, "answer": "30 days"})
        reply = process.client.post("/v1/lookup", json={"query": PARAPHRASE}).json()
    assert reply["answer"] == "30 days"


def test_the_demo_shows_what_it_says():
    lines = python(ROOT / "examples" / "demo.py").splitlines()
    outcomes = [found[1] for line in lines if (found := re.search(r"-> (?:HIT|miss) +(\w+)", line))]
    assert outcomes == [
        "semantic",
        "semantic",
        "low_confidence",
        "no_candidate",
        "no_candidate",
        "tools",
        "stale",
    ]


def test_the_python_example_in_the_docs_runs(tmp_path):
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    code, printed = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.S).groups()
    environment = {**os.environ, "CACHE_SERVICE_MODELS__DEADLINE": "120"}
    assert python("-c", code, cwd=tmp_path, env=environment) == printed
