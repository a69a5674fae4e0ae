"""Starts a real service on a temporary folder, and shows what it serves and what it refuses."""

import json
import re
import secrets
import subprocess
import sys
import tempfile
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path

import httpx2
from standardwebhooks.webhooks import Webhook

SECRET = "whsec_" + b64encode(secrets.token_bytes(32)).decode()
SETTINGS = f"""
[models]
deadline = 60
[tenants.acme]
api_keys = ["acme-key"]
webhook_secret = "{SECRET}"
[tenants.globex]
api_keys = ["globex-key"]
"""
REFUND = "What is the deadline for a refund?"


def tour(http: httpx2.Client) -> None:
    def call(route: str, key: str = "acme-key", **body: object) -> httpx2.Response:
        headers = {"Authorization": f"Bearer {key}"}
        return http.post(f"/v1/{route}", json=body, headers=headers).raise_for_status()

    def ask(label: str, query: str, key: str = "acme-key", **fields: object) -> None:
        reply = call("lookup", key, query=query, **{"scope": ["customers"], **fields}).json()
        verdict = "HIT " if reply["hit"] else "miss"
        print(f"{label:<16}{query}  -> {verdict} {reply['reason']}  {reply.get('answer', '')}")

    for query, answer in [(REFUND, "30 days."), ("可以退款的期限", "签收后 30 天内。")]:
        call("store", query=query, answer=answer, scope=["customers"], documents={"refunds": "v1"})
        print(f"{'stored':<16}{query}  =  {answer}")
    ask("paraphrase", "What's the time limit for getting a refund?")
    ask("paraphrase", "退款的期限是多久")
    ask("near miss", "可以换货的期限")
    ask("other tenant", REFUND, key="globex-key")
    ask("other scope", REFUND, scope=["staff"])
    ask("with tools", REFUND, tools=True)

    event = json.dumps({"type": "document.revised", "data": {"id": "refunds", "version": "v2"}})
    now = datetime.now(UTC)
    signature = {
        "webhook-id": "demo-1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(SECRET).sign("demo-1", now, event),
    }
    reply = http.post("/v1/webhooks/documents/acme", content=event, headers=signature).json()
    print(f"{'signed webhook':<16}refunds is now v2  =  {reply['reason']}")
    ask("after revision", REFUND)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "cache.toml")
        config.write_text(SETTINGS, encoding="utf-8")
        command = Path(sys.executable).with_name("cache-service")
        flags = ["--config", str(config), "--data-dir", folder, "--port", "0"]
        with subprocess.Popen([command, "serve", *flags], stderr=subprocess.PIPE, text=True) as run:
            try:
                for line in run.stderr or ():
                    if ready := re.search(r"Ready at (http://[^\s,]+)", line):
                        with httpx2.Client(base_url=ready[1], timeout=60) as http:
                            return tour(http)
                    print(line, end="", file=sys.stderr)
                sys.exit("The service did not start.")
            finally:
                run.terminate()


if __name__ == "__main__":
    main()
