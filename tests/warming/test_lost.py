import json

from tests.support import STORED, STORED_ZH, post
from tests.warming.samples import QUESTIONS, cached, request, revise


async def lost(warm, *flags):
    result = await warm.run("stats", "--lost", *flags)
    assert result.exit_code == 0, result.output
    warm.file.write_bytes(result.stdout_bytes)
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


async def test_the_list_is_a_file_to_warm_from(warm, provider, acme, chat, tmp_path):
    cited = {"documents": {"policy": "1", "faq": "7"}, "scope": ["staff"]}
    await post(acme, "store", query=STORED_ZH, answer="旧", collections=["help"], **cited)
    await post(acme, "lookup", query=STORED_ZH, **cited)
    await post(acme, "store", query=QUESTIONS[0], answer="kept", documents={"faq": "7"})
    for _ in range(4):
        await chat.ask(STORED, user="ann", cache=cited)
    assert await lost(warm) == []
    nothing = await warm(None)
    assert (nothing.exit_code, nothing.counts) == (0, {})

    await revise(acme, "policy", "2")
    now = {**cited, "documents": {"policy": "2", "faq": "7"}}
    first = {"query": STORED, "hits": 3, "for": "proxy", "user": "ann", "language": "en", **now}
    assert await lost(warm, "--limit", 1) == [first]
    assert await lost(warm, "--key", "globex-key") == []
    [_, second] = await lost(warm)
    assert second.items() >= {"hits": 1, "for": "lookup", "collections": ["help"], **now}.items()

    template = tmp_path / "request.json"
    template.write_text(json.dumps(request("chat", "{{query}}"), indent=2))
    provider.next(text="14 days.")
    assert (await warm(None, "--request", template, *warm.batch)).counts == {"stored": 2}
    assert await cached(chat, STORED, user="ann", **now) == "14 days."
    assert (await post(acme, "lookup", query=STORED_ZH, **now))["answer"] == f"答\u2028{STORED_ZH}"
    assert await lost(warm) == []


async def test_a_purged_user_and_a_deleted_document_leave_the_list(warm, acme, service):
    for user, document in (("ann", "a"), ("bob", "a"), ("eve", "b")):
        query = f"What does the policy say about {user}berries?"
        await post(acme, "store", query=query, answer=1, user=user, documents={document: "1"})
    for document in "ab":
        await revise(acme, document, "2")
    assert len(await lost(warm)) == 3
    await post(acme, "purge", user="ann")
    await post(acme, "revisions", type="document.deleted", data={"id": "b"})
    assert [line["user"] for line in await lost(warm)] == ["bob"]
    files = service.settings.storage.data_dir.glob("ledger*")
    on_disk = b"".join(path.read_bytes() for path in files)
    assert b"bobberries" in on_disk
    assert b"annberries" not in on_disk
