"""The console in Chromium."""

from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.storage.servers import program
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH, post

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
expect.set_options(timeout=60_000)


@pytest.fixture
def config():
    keys = [{"key": "staff-key", "roles": ["admin"], "scopes": ["staff"]}]
    return {"tenants": {"acme": {"restricted_keys": keys}}}


@asynccontextmanager
async def console(client):
    """The page, which must raise no error and fetch nothing from elsewhere."""
    origin, chromium, faults = str(client.base_url).rstrip("/"), program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        await page.goto(f"{origin}/console")
        yield page
        await browser.close()
    assert faults == []


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await press(page, "Open")


async def visit(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def test_an_operator_watches_reviews_tries_and_deletes(acme):
    await post(acme, "store", query=STORED, answer="30 days", documents={"policy": "v7"})
    await post(acme, "store", query=STORED_ZH, answer="三十天")
    await post(acme, "revisions", type="document.created", data={"id": "policy", "version": "v7"})
    for query in (STORED, PARAPHRASE, PARAPHRASE_ZH, NEAR_MISS):
        await post(acme, "lookup", query=query)

    async with console(acme) as page:
        await sign_in(page, "wrong-key")
        await expect(page.get_by_role("alert")).to_contain_text("not valid")
        await sign_in(page, "acme-key")
        await expect(card(page, "Hit rate")).to_contain_text("75%")
        await expect(card(page, "Misses by reason")).to_contain_text("low_confidence")
        await press(page, "30 days")
        await expect(card(page, "Hits over time").locator("rect.hover")).to_have_count(30)
        await expect(card(page, "Hits over time").locator("rect.s1")).to_have_count(1)

        await visit(page, "Review")
        chinese = card(page, "Recent semantic matches").locator("tr", has_text=PARAPHRASE_ZH)
        await press(chinese, "Wrong")
        await expect(chinese).to_contain_text("marked wrong")
        await expect(card(page, "False hits")).to_contain_text("No estimate")
        assert (await post(acme, "lookup", query=PARAPHRASE_ZH))["reason"] == "reported_wrong"
        await press(card(page, "Random sample"), "Right")
        await expect(card(page, "False hits")).to_contain_text("0 of 1 drawn at random")

        await visit(page, "Documents")
        await expect(page.locator("tr", has_text="policy")).to_contain_text("v7")

        await visit(page, "Try a question")
        for query, outcome in ((PARAPHRASE, "Hit: semantic"), (NEAR_MISS, "Miss: low_confidence")):
            await page.get_by_label("Question", exact=True).fill(query)
            await press(page, "Look up")
            await expect(card(page, "Result")).to_contain_text(outcome)
            await expect(card(page, "Result")).to_contain_text(STORED)
        await page.get_by_label("Context").fill("{oops")
        await press(page, "Look up")
        await expect(page.get_by_role("alert")).to_contain_text("context: is not JSON")

        await visit(page, "Entries")
        await expect(card(page, "Entries").locator("tbody tr")).to_have_count(2)
        await page.get_by_role("searchbox").fill("退款")
        await press(page, "Search")
        await expect(card(page, "Entries").locator("tbody tr")).to_have_count(1)
        page.once("dialog", lambda dialog: dialog.accept())
        await press(page, "Delete")
        await expect(card(page, "Entries")).to_contain_text("Nothing matches")
        assert not (await post(acme, "lookup", query=STORED_ZH))["hit"]
        assert (await post(acme, "lookup", query=STORED))["hit"]


async def test_cached_text_stays_text_and_each_key_sees_its_own(acme):
    await post(acme, "store", query=STORED, answer="for staff", scope=["staff"])
    marked = {"scope": [MARKUP], "user": MARKUP, "documents": {MARKUP: MARKUP}}
    for query in (MARKUP, STORED):
        await post(acme, "store", query=query, answer=MARKUP, language="en", **marked)
    await post(acme, "lookup", query=PARAPHRASE, **marked)

    async with console(acme) as page:
        await sign_in(page, "acme-key")
        for name, title in (("Review", "Random sample"), ("Documents",) * 2, ("Entries",) * 2):
            await visit(page, name)
            await expect(card(page, title)).to_contain_text(MARKUP)
            await expect(page.locator("img, b")).to_have_count(0)
        await press(page.locator("tr", has_text=MARKUP).first, "Try")
        await page.get_by_label("Question", exact=True).fill(MARKUP)
        await press(page, "Look up")
        await expect(card(page, "Result")).to_contain_text(MARKUP)
        await expect(page.locator("img, b")).to_have_count(0)
        assert await page.title() == "cache-service"

        await press(page, "Sign out")
        await sign_in(page, "staff-key")
        await visit(page, "Entries")
        await expect(card(page, "Entries")).to_contain_text("for staff")
        await expect(card(page, "Entries").locator("tbody tr")).to_have_count(1)
        await expect(page.get_by_role("navigation")).not_to_contain_text("Overview")
