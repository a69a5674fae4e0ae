"""The console in Chromium."""

import asyncio
import json
import os
import subprocess

import pytest
from playwright.async_api import expect

from cache_service.cache.maintenance.sweeper import sweep
from tests.console.browser import card, console, look_up, press, row, search, sign_in, visit
from tests.console.support import fill_queue, judge_drawn
from tests.storage.servers import program
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH, post

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"


@pytest.fixture
def config():
    keys = [{"key": "staff-key", "roles": ["admin"], "scopes": ["staff"]}]
    return {"tenants": {"acme": {"restricted_keys": keys}}}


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
        await expect(card(page, "First step")).to_have_count(0)

        await visit(page, "Review")
        chinese = card(page, "Recent semantic matches").locator("tr", has_text=PARAPHRASE_ZH)
        await press(chinese, "Wrong")
        await expect(chinese).to_contain_text("marked wrong")
        await expect(card(page, "False hits")).to_contain_text("No estimate")
        assert (await post(acme, "lookup", query=PARAPHRASE_ZH))["reason"] == "reported_wrong"
        await press(card(page, "Random sample"), "Right")
        await expect(card(page, "False hits")).to_contain_text("0 of 1 drawn at random")

        await visit(page, "Overview")
        await expect(page.get_by_role("button", pressed=True)).to_have_text("30 days")

        await visit(page, "Documents")
        await expect(page.locator("tr", has_text="policy")).to_contain_text("v7")

        await visit(page, "Try a question")
        for query, outcome in ((PARAPHRASE, "Hit: semantic"), (NEAR_MISS, "Miss: low_confidence")):
            await look_up(page, query=query)
            await expect(card(page, "Result")).to_contain_text(outcome)
            await expect(card(page, "Result")).to_contain_text(STORED)
        await look_up(page, context="{oops")
        await expect(page.get_by_role("alert")).to_contain_text("context: is not JSON")
        await expect(card(page, "Result")).to_have_count(0)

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
    await post(acme, "lookup", query=f"{MARKUP} again", language="en", **marked)

    async with console(acme) as page:
        await sign_in(page, "acme-key")
        for name, title in (
            ("Misses", "Most frequent misses"),
            ("Review", "Random sample"),
            ("Documents",) * 2,
            ("Entries",) * 2,
        ):
            await visit(page, name)
            await expect(card(page, title)).to_contain_text(MARKUP)
            await expect(page.locator("img, b")).to_have_count(0)
        await press(page.locator("tr", has_text=MARKUP).first, "Try")
        await look_up(page, query=MARKUP)
        await expect(card(page, "Result")).to_contain_text(MARKUP)
        await expect(page.locator("img, b")).to_have_count(0)
        assert await page.title() == "cache-service"

        await press(page, "Sign out")
        await sign_in(page, "staff-key")
        await visit(page, "Entries")
        await expect(card(page, "Entries")).to_contain_text("for staff")
        await expect(card(page, "Entries").locator("tbody tr")).to_have_count(1)
        await expect(page.get_by_role("navigation")).not_to_contain_text("Overview")


async def test_a_new_tenant_gets_a_first_step_that_works(acme):
    async with console(acme, "wrong-key") as page:
        await expect(page.get_by_role("alert")).to_contain_text("not in the settings")
        await expect(page.get_by_role("alert")).not_to_contain_text("Authorization")
        await expect(card(page, "Sign in")).to_contain_text("api_keys")
        await sign_in(page, "acme-key")
        await expect(card(page, "First step")).to_contain_text("[tenants.acme]")
        await press(card(page, "First step"), "Copy")
        commands = await page.evaluate("getSelection().toString()")
    assert "acme-key" not in commands
    env = {"PATH": os.environ["PATH"], "CACHE_SERVICE_API_KEY": "acme-key"}
    program("curl")
    shell = await asyncio.create_subprocess_shell(commands, env=env, stdout=subprocess.PIPE)
    assert b'"reason":"semantic"' in (await shell.communicate())[0]


async def test_try_says_which_part_differs_and_back_keeps_the_search(acme):
    letter = "Hello,\nhow do I reset my password?"
    await post(acme, "store", query=STORED, answer="30 days", scope=["staff"], user="ann")
    await post(acme, "store", query=letter, answer="Use the link", user="bo", context={"m": 1})

    async with console(acme, "acme-key", "try") as page:
        for scope, user, said in (
            ("board", "ann", 'The scope differs: you gave ["board"], and it has ["staff"]'),
            ("staff", "", 'The user differs: you gave none, and it has "ann"'),
            ("staff", "ann ", 'user differs in spacing, case or punctuation: you gave "ann "'),
            ("staff", "ann", "Hit: exact"),
        ):
            result = await look_up(page, query=STORED, scope=scope, user=user)
            await expect(result).to_contain_text(said)
            await expect(result).not_to_contain_text("Nothing in this partition")
        await expect(await look_up(page, query=letter, scope="", user="bo")).to_contain_text(
            "The context differs"
        )
        await expect(await look_up(page, query="Is it raining?")).to_contain_text("Miss")
        await expect(card(page, "Result")).not_to_contain_text("differs")

        await visit(page, "Entries")
        await search(page, "password")
        await expect(row(page, "")).to_have_count(1)
        await press(page, "Try")
        await expect(page.locator("[name=query]")).to_have_value(letter)
        await expect(page.locator("[name=user]")).to_have_value("bo")
        await expect(await look_up(page)).to_contain_text("Hit: exact")
        await page.go_back()
        await expect(page.get_by_role("searchbox")).to_have_value("password")
        await expect(row(page, "")).to_have_count(1)
        assert "password" not in page.url


async def test_an_answer_is_written_then_corrected_then_ended_by_a_revision(acme, service):
    for query in (STORED, STORED, PARAPHRASE):
        await post(acme, "lookup", query=query, documents={"policy": "v7"})
    async with console(acme, "acme-key", "misses") as page:
        missed = page.get_by_role("article").first
        await expect(missed).to_contain_text("3 misses")
        await press(missed, "Write an answer")
        await page.keyboard.type("20 days")
        await press(missed, "Save")
        await expect(missed).to_contain_text("Answer stored")
        hit = await post(acme, "lookup", query=PARAPHRASE, documents={"policy": "v7"})
        assert hit["answer"] == "20 days"

        await page.get_by_role("link", name="Open the entry").click()
        await expect(card(page, "Entry")).to_contain_text("1 hit.")
        await expect(card(page, "Citations")).to_contain_text("policy")
        await card(page, "Answer").get_by_role("textbox").fill("30 days")
        await press(page, "Save")
        await expect(card(page, "Answer")).to_contain_text("corrected")
        await page.reload()
        await expect(card(page, "Answer").get_by_role("textbox")).to_have_value("30 days")
        assert (await post(acme, "lookup", query=STORED))["answer"] == "30 days"

        revised = {"id": "policy", "version": "v8"}
        await post(acme, "revisions", type="document.revised", data=revised)
        await sweep(service)
        await visit(page, "Documents")
        await page.get_by_role("link", name="1 question").click()
        await expect(row(card(page, "Ended questions"), STORED)).to_contain_text("no answer")


async def test_a_miss_is_taught_and_becomes_a_wording_of_its_entry(acme):
    answer = "Refunds and exchanges are accepted within 30 days of delivery."
    for query in (STORED, "How long can I wait before asking for my money back?"):
        await post(acme, "store", query=query, answer=answer)

    async def hits():
        return (await post(acme, "lookup", query=NEAR_MISS))["hit"]

    assert not await hits()
    async with console(acme, "acme-key", "misses") as page:
        await expect(page.get_by_role("article")).to_contain_text(STORED)
        for name, then in (("Teach this match", "Undo"), ("Undo", "Teach this match")):
            await page.get_by_role("button", name=name).dblclick()
            await expect(page.get_by_role("button", name=then)).to_be_visible()
            assert await hits() == (then == "Undo")
        await press(page, "Teach this match")
        await expect(page.get_by_role("status")).to_contain_text("Taught")

        await visit(page, "Entries")
        await expect(row(page, "")).to_have_count(2)
        await search(page, '"for an exchange"')
        await expect(row(page, "")).to_have_count(1)
        await press(row(page, STORED), "Open")
        await expect(card(page, "Wordings")).to_contain_text(NEAR_MISS)
        await expect(card(page, "Witnesses")).to_contain_text("money back")
        await card(page, "Answer").get_by_role("textbox").fill("Six weeks.")
        await press(page, "Save")
        await expect(card(page, "Witnesses")).to_contain_text("None")
        assert (await post(acme, "lookup", query=NEAR_MISS))["answer"] == "Six weeks."
        await press(card(page, "Wordings"), "Remove")
        await expect(card(page, "Wordings")).to_contain_text("None")
    assert not await hits()


async def test_a_verdict_is_given_once_and_can_be_taken_back(acme, service, clock):
    async def hits(user):
        return (await post(acme, "lookup", query=PARAPHRASE, user=user))["hit"]

    async def exported():
        return [json.loads(line)["same"] for line in (await acme.get("/v1/feedback")).iter_lines()]

    for user in ("ann", "bo"):
        await post(acme, "store", query=STORED, answer="30 days", user=user)
        assert await hits(user)
    async with console(acme, "acme-key", "review") as page:
        sample, estimate = card(page, "Random sample"), card(page, "False hits")
        ann, bo = row(page, "user: ann"), row(page, "user: bo")
        await expect(sample).to_contain_text("Does the answer")

        # The second click comes once the next pair is on the screen.
        await press(sample, "Wrong")
        await expect(estimate).to_contain_text("1 of 1")
        await expect(sample.get_by_role("button", name="Wrong", exact=True)).to_be_enabled()
        await sample.get_by_role("button", name="Wrong", exact=True).hover()
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await press(sample, "Undo")
        await expect(estimate).to_contain_text("No estimate")
        assert (await hits("ann"), await exported()) == (True, [])

        await press(bo, "Right")
        await expect(bo).to_contain_text("marked right")
        await press(ann, "Wrong")
        await expect(bo).to_contain_text("blocked")
        assert (await hits("bo"), await exported()) == (False, [False])
        await press(ann, "Undo")
        await expect(bo).to_contain_text("marked right")
        assert await hits("ann")

        # Someone else judges the drawn pair first.
        theirs = await judge_drawn(acme, correct=True)
        await press(sample, "Wrong")
        await expect(sample).to_contain_text("Someone else had just marked")
        await expect(page.get_by_role("alert")).to_have_count(0)
        await expect(estimate).to_contain_text("0 of 1")
        await press(sample, "Change it to wrong")
        await expect(estimate).to_contain_text("1 of 1")
        other = bo if theirs["audience"]["user"] == "ann" else ann
        await press(other, "Unblock")
        await expect(estimate).to_contain_text("No estimate")
        assert await hits("ann")


async def test_on_a_phone_every_button_is_on_the_screen(acme):
    long = {"scope": ["customers-in-europe"], "user": "u" * 80, "documents": {"d/" * 40: "f" * 40}}
    stored = await post(acme, "store", query=STORED, answer="word " * 200, **long)
    for query in (PARAPHRASE, NEAR_MISS):
        await post(acme, "lookup", query=query, **long)
    overflowing = """[...document.querySelectorAll("html, .card, button, a")]
        .filter((e) => e.getBoundingClientRect().right > 390 || e.scrollWidth > e.clientWidth + 1)
        .map((e) => e.outerHTML.slice(0, 80))"""

    async with console(acme, "acme-key", viewport={"width": 390, "height": 800}) as page:
        for at, title in {
            "overview": "Misses by reason",
            "misses": "Most frequent misses",
            "review": "Recent semantic matches",
            "entries": "Entries",
            f"entry/{stored['entry_id']}": "Citations",
            "documents": "Documents",
            "try": "Try a question",
        }.items():
            await page.evaluate("(at) => (location.hash = at)", at)
            await expect(card(page, title)).to_be_visible()
            assert await page.evaluate(overflowing) == [], at


async def test_the_keyboard_keeps_its_place(acme, service, clock):
    await fill_queue(service, clock, 30)
    async with console(acme) as page:
        await page.clock.install()
        await page.reload()
        await sign_in(page, "acme-key")
        focused = page.locator(":focus")

        async def enter(within, name, role="button"):
            await within.get_by_role(role, name=name, exact=True).focus()
            await page.keyboard.press("Enter")

        await enter(page, "24 hours")
        await expect(focused).to_have_attribute("aria-pressed", "true")
        await post(acme, "lookup", query=STORED)
        await page.clock.fast_forward(16_000)
        await expect(card(page, "Hit rate")).to_contain_text("of 1 lookups")
        await expect(focused).to_have_text("24 hours")

        await enter(page, "Review", "link")
        await expect(card(page, "Random sample")).to_be_visible()
        await expect(focused).to_have_text("Review")
        # The entries of this queue are gone, so no answer can be asked about.
        await expect(card(page, "Random sample")).to_contain_text("Would one answer serve both")
        await enter(card(page, "Random sample"), "Wrong")
        await expect(card(page, "False hits")).to_contain_text("1 of 1")
        await expect(card(page, "Random sample").locator(":focus")).to_have_text("Wrong")

        await enter(page, "Next")
        await expect(card(page, "Recent semantic matches")).to_contain_text("26–30 of 30")
        await expect(focused).to_have_text("Next")
        asked = await row(page, "Right").first.locator("td").first.inner_text()
        await enter(row(page, asked), "Wrong")
        await expect(row(page, asked)).to_contain_text("marked wrong")
        await expect(row(page, asked).locator(":focus")).to_have_text("Undo")


async def test_it_works_again_once_the_service_is_back(acme, service, clock):
    await fill_queue(service, clock, 2)
    async with console(acme, "acme-key", "review") as page:
        await expect(card(page, "Random sample")).to_be_visible()

        async def while_down(act):
            await page.context.set_offline(True)
            await act
            await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
            await page.context.set_offline(False)

        await while_down(press(card(page, "Random sample"), "Right"))
        await press(card(page, "Random sample"), "Right")
        await expect(card(page, "False hits")).to_contain_text("0 of 1")
        await while_down(visit(page, "Entries"))
        await visit(page, "Entries")
        await expect(card(page, "Entries")).to_contain_text("No entries yet")
        await expect(page.get_by_role("alert")).to_have_count(0)

        # As if it had come back with other keys.
        await page.evaluate("sessionStorage.setItem('cache-service-key', 'revoked')")
        await press(page, "Search")
        await expect(card(page, "Sign in")).to_be_visible()
