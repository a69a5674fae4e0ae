import random

import pytest

from cache_service.core import audits
from cache_service.core.question import Audience
from cache_service.matching.comparison import differ
from tests.gateway.clients import backends
from tests.gateway.provider import Script
from tests.support import PARAPHRASE, STORED, eventually, http_clients, post

ANSWER = "Refunds are accepted within 30 days of delivery."
REWORDED = "You have 30 days from delivery to ask for a refund."
OTHER = "Our warehouse ships parcels by courier every weekday morning."


@pytest.fixture
def config():
    return {"tenants": {"acme": {"audits": {"share": 1, "max_false_hits": 0.05}}}}


async def audited(stats, outcome):
    async def done():
        return ((await stats())["audits"] or {}).get(outcome)

    await eventually(done)
    return await stats()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_differing_answer_is_stored_and_stops_the_match(
    sdk, provider, acme, stats, service, stream
):
    provider.next(text=ANSWER)
    provider.usual = Script(text=OTHER)
    first = await sdk.ask(STORED)
    assert (await sdk.ask(PARAPHRASE, stream=stream)).text == first.text
    report = await audited(stats, "different")
    assert (report["false_hits"]["differed"], report["total"]["misses"]) == (1, 1)
    assert 0 < report["audits"]["cost"] < report["total"]["spent"]["cost"]
    own = await sdk.ask(PARAPHRASE)
    assert (own.text, own.status["detail"], len(provider.calls)) == (OTHER, "exact", 3)
    assert [review.query for review in await service.ledger.reviews("acme")] == [PARAPHRASE]
    assert (await acme.get("/v1/feedback")).text == ""
    await service.cache.delete(own.status["key"].strip('"'), tenant="acme")
    assert (await sdk.ask(PARAPHRASE)).status["detail"] == "reported_wrong"


async def test_a_difference_that_is_not_confirmed_changes_nothing(chat, provider, acme, stats):
    provider.next(text=ANSWER)
    await chat.ask(STORED)
    for script, outcome in (({"status": 400}, "failed"), ({"text": REWORDED}, "same")):
        provider.next(text=OTHER)
        provider.next(**script)
        assert (await chat.ask(PARAPHRASE)).status["detail"] == "semantic"
        report = await audited(stats, outcome)
    assert (report["false_hits"]["compared"], report["false_hits"]["rate"]) == (1, 0)
    for control in ("no-store", "only-if-cached"):
        assert (await chat.ask(PARAPHRASE, headers={"Cache-Control": control})).text == ANSWER
    await chat.ask(STORED)
    assert ((await stats())["audits"], len(provider.calls)) == (report["audits"], 5)
    assert 'false_hit_rate{tenant="acme",value="estimate"} 0' in (await acme.get("/metrics")).text


async def test_the_threshold_is_tight_after_a_restart_until_the_audits_age(start, provider, clock):
    async with start(backends=backends(provider.url)) as service:
        name = audits.count_name(clock(), 1, differed=True)
        await service.ledger.add_counts("acme", {name: audits.MIN_AUDITS})
    async with start(backends=backends(provider.url)) as service, http_clients(service) as connect:
        acme, globex = connect("acme-key"), connect("globex-key")
        for client in (acme, globex):
            await post(client, "store", query=STORED, answer=ANSWER, ttl=1e6)
        assert (await post(acme, "lookup", query=PARAPHRASE))["reason"] == "low_confidence"
        assert (await post(globex, "lookup", query=PARAPHRASE))["hit"]
        clock.now += audits.DAYS * 86_400
        assert (await acme.get("/v1/stats")).json()["false_hits"]["tightened_to"] is None
        assert (await post(acme, "lookup", query=PARAPHRASE))["hit"]
        assert name not in await service.ledger.counts("acme")


def test_only_the_confidences_that_break_the_limit_are_given_up():
    def least(limit, *groups):
        counts = {audits.count_name(0, c, differed=d): n for c, d, n in groups}
        return audits.least_confidence(audits.read_counts(counts, 0)[0], limit)

    groups = (0.7, True, 30), (0.7, False, 30), (0.99, False, 200)
    assert 0.7 < least(0.02, *groups) < 0.8
    assert least(0.3, *groups) == least(None, *groups) == least(0.02, (0.7, True, 5)) == 0


@pytest.mark.parametrize("truth", [0.0, 0.03, 0.2])
@pytest.mark.parametrize("false_alarms", [0, audits.FALSE_ALARMS, 0.04])
def test_the_interval_covers_the_truth_despite_errors_of_comparison(truth, false_alarms):
    chance = random.Random(1)
    share = truth * audits.CAUGHT + (1 - truth) * false_alarms
    found = [
        audits.Estimate(500, sum(chance.random() < share for _ in range(500))) for _ in range(200)
    ]
    assert sum(low <= truth <= high for low, high in (e.interval for e in found)) >= 186
    if false_alarms == audits.FALSE_ALARMS:
        assert sum(e.rate for e in found) / 200 == pytest.approx(truth, abs=0.006)


async def test_answers_are_compared_by_what_they_say(service):
    cases = [
        (ANSWER, REWORDED, False),
        (ANSWER, OTHER, True),
        (ANSWER, ANSWER.replace("30", "14"), True),
        (ANSWER, ANSWER.replace("are", "are not"), True),
        ("收货后30天内可以申请退款。", "退款请在收到商品的30天之内提出。", False),
        ("收货后30天内可以申请退款。", "门店每天早上开门，节假日照常营业。", True),
        ("Yes.", "yes", False),
        ("Yes.", "No.", True),
        ("Yes.", ANSWER, None),
    ]
    audience = Audience("acme", (), None, "en")
    assert [(a, b, await differ(service.matcher, audience, a, b)) for a, b, _ in cases] == cases
