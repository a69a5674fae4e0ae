"""The audits' estimate and the referee's cost, on the Overview."""

import pytest
from playwright.async_api import expect

from cache_service.core import audits
from tests.console.browser import card, console, press, sign_in
from tests.gateway.conftest import chat, provider, sdk_for, service, stats  # noqa: F401
from tests.gateway.test_audits import ANSWER, audited
from tests.gateway.test_referee import refereed
from tests.support import PARAPHRASE, STORED

# ruff: noqa: F811

AUDITS, REFEREE = "False hits by audit, 7 days", "Referee's cost, all time"


@pytest.fixture
def config():
    prices = {"gpt-5": {"input": 10_000, "output": 20_000}}
    return refereed({"audits": {"share": 1, "max_false_hits": 0.05}}) | {"prices": prices}


async def figures(page, name):
    words = await card(page, name).locator(".figure").inner_text()
    return [float(word.strip("$%")) for word in words.split(" to ")]


async def test_the_overview_shows_the_figures_of_the_statistics(
    acme, chat, provider, stats, service, clock
):
    async with console(acme, "acme-key") as page:
        await expect(card(page, AUDITS)).to_contain_text("No hit has been audited")
        await expect(card(page, REFEREE)).to_have_count(0)

        for text in (ANSWER, "SAME", ANSWER):
            provider.next(text=text)
        await chat.ask(STORED)
        assert (await chat.ask(PARAPHRASE)).hit
        await audited(stats, "same")
        await press(page, "24 hours")
        await expect(card(page, AUDITS)).to_contain_text("0 of 1 audited hits differed")
        await expect(card(page, AUDITS)).not_to_contain_text("raised")
        await expect(card(page, REFEREE)).to_contain_text("1 same")
        cost = (await stats())["referee"]["cost"]
        assert cost > 0.1
        assert await figures(page, REFEREE) == pytest.approx([cost], abs=0.0051)

        earlier = {audits.count_name(clock(), 0.9, differed=d): 20 if d else 79 for d in (0, 1)}
        await service.ledger.add_counts("acme", earlier)
        await press(page, "30 days")
        await expect(card(page, AUDITS)).to_contain_text("20 of 100 audited hits differed")
        await expect(card(page, AUDITS)).to_contain_text("The threshold is raised to 0.9")
        found = (await stats())["false_hits"]
        await expect(card(page, AUDITS)).to_contain_text(f"estimate is {found['rate']:.1%}")
        interval = [100 * end for end in found["interval"]]
        assert await figures(page, AUDITS) == pytest.approx(interval, abs=0.051)

        await press(page, "Sign out")
        await sign_in(page, "globex-key")
        await expect(card(page, "Hit rate")).to_be_visible()
        await expect(card(page, AUDITS).or_(card(page, REFEREE))).to_have_count(0)
