"""The console on Redis, with a browser on one replica and traffic on both."""

from playwright.async_api import expect

from cache_service.cache.maintenance.sweeper import sweep
from tests.console.browser import card, console, press, row, search, visit
from tests.console.support import ask
from tests.storage.servers import RedisServer
from tests.support import NEAR_MISS, PARAPHRASE, STORED, http_clients, post

SHIPPING = "Do you ship to Canada?"


async def test_what_one_replica_sees_and_changes_holds_on_the_other(start, tmp_path):
    with RedisServer(tmp_path) as redis:
        storage = {"redis_url": redis.url, "timeout": 60}
        async with (
            start(storage=storage) as one,
            start(storage=storage) as two,
            http_clients(one) as connect_one,
            http_clients(two) as connect_two,
        ):
            first, second = connect_one("acme-key"), connect_two("acme-key")
            await post(second, "store", query=STORED, answer="20 days", documents={"policy": "v7"})
            assert (await post(second, "lookup", query=PARAPHRASE))["hit"]
            for replica in (first, second):
                await post(replica, "lookup", query=SHIPPING)
            # Each of these writes what that replica has gathered, as it soon would by itself.
            for route in ("overview", "misses", "reviews", "entries"):
                await ask(second, route)

            async with console(first, "acme-key") as page:
                await expect(card(page, "Hit rate")).to_contain_text("1 semantic, of 3 lookups")

                await visit(page, "Misses")
                await expect(page.get_by_role("article")).to_contain_text("2 misses")
                await press(page, "Write an answer")
                await page.keyboard.type("Yes, within a week.")
                await press(page, "Save")
                await expect(page.get_by_role("status")).to_contain_text("Answer stored")
                assert (await post(second, "lookup", query=SHIPPING))["hit"]

                await visit(page, "Review")
                await press(card(page, "Random sample"), "Wrong")
                await expect(card(page, "False hits")).to_contain_text("1 of 1")
                assert not (await post(second, "lookup", query=PARAPHRASE))["hit"]
                assert (await ask(second, "overview"))["estimate"]["wrong"] == 1

                await visit(page, "Entries")
                await search(page, "refund")
                await expect(row(page, "")).to_have_count(1)
                await press(page, "Open")
                await expect(card(page, "Entry")).to_contain_text("1 hit.")
                await card(page, "Answer").get_by_role("textbox").fill("30 days")
                await press(page, "Save")
                await expect(card(page, "Answer")).to_contain_text("corrected")
                assert (await post(second, "lookup", query=STORED))["answer"] == "30 days"

                revised = {"id": "policy", "version": "v8"}
                await post(second, "revisions", type="document.revised", data=revised)
                await sweep(two)
                await visit(page, "Documents")
                await expect(row(page, "policy")).to_contain_text(STORED)

            await post(second, "lookup", query=NEAR_MISS, user="ann")
            await post(first, "purge", all=True)
            assert (await ask(second, "misses"))["total"] == 0
