"""Witnesses, further wordings and teaching, on SQLite and on Redis."""

import pytest

from cache_service import InvalidInputError, Purge, Question, Reason, Revision
from tests.storage.servers import RedisServer, unique
from tests.support import NEAR_MISS, PARAPHRASE, STORED, post

RESET = [
    "How do I reset my password?",
    "How can I reset my password?",
    "how to reset my password",
    "What do I do to reset my password?",
    "How do I go about resetting my password?",
    "I need to reset my password, how?",
    "How can my password be reset?",
    "How would one reset a password here?",
    "Can you tell me how to reset my password?",
    "What is the way to reset my password?",
]
ASKED = "Hi, how would I reset my password? Thanks"
ANSWERS = [
    "Click Forgot password on the sign-in page and follow the emailed link.",
    "Sure! On the sign-in page, choose Forgot password. We email you a link.",
    "Use the Forgot password link on the sign-in page, then check your email.",
]
FAR = "how does the second thoughts scheme work"


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(params=["sqlite", "redis"])
def config(request):
    keys = [
        {"key": "bot-key", "roles": ["lookup", "store"]},
        {"key": "emea-key", "roles": ["lookup", "store", "admin"], "scopes": ["emea"]},
    ]
    storage = {"timeout": 60}
    if request.param == "redis":
        storage |= {"redis_url": request.getfixturevalue("redis_url"), "namespace": unique()}
    return {"tenants": {"acme": {"restricted_keys": keys}}, "storage": storage}


async def fill(cache, answers, **fields):
    for number, query in enumerate(RESET):
        await cache.store(Question(query, **fields), answers[number % len(answers)])


def witnesses(result):
    return sum(candidate.relation == "witness" for candidate in result.candidates)


@pytest.mark.parametrize("answers", [ANSWERS[:1], ANSWERS])
async def test_questions_whose_answers_agree_are_witnesses(cache, answers):
    await fill(cache, answers)
    found = await cache.lookup(Question(ASKED))
    assert (found.answer in answers, witnesses(found)) == (True, 9)
    assert not (await cache.lookup(Question("How do I reset my username?"))).hit


@pytest.mark.parametrize("answers", [["Yes."], [f"It takes {n} days." for n in range(10)]])
async def test_other_answers_are_rivals(cache, answers):
    await fill(cache, answers)
    found = await cache.lookup(Question(ASKED))
    assert (found.reason, witnesses(found)) == (Reason.AMBIGUOUS, 0)


async def test_a_popular_answer_does_not_outvote_the_right_one(cache):
    await fill(cache, ANSWERS)
    await cache.store(Question("Where do I change my user name?"), "Under Profile, press Rename.")
    found = await cache.lookup(Question("Where can I change my user name?"))
    assert found.answer == "Under Profile, press Rename."
    assert (await cache.lookup(Question(ASKED))).answer in ANSWERS


async def test_a_miss_gives_the_reason_of_a_candidate_that_was_weighed(cache):
    await fill(cache, ANSWERS)
    for query in (
        "How do I reset my username?",
        "How often should a password be reset?",
        "reset my router",
    ):
        assert (await cache.lookup(Question(query))).reason is Reason.LOW_CONFIDENCE


async def test_witnesses_do_not_bring_an_unrelated_question_to_the_judge(cache):
    await fill(cache, ANSWERS)
    found = await cache.lookup(Question("Is the engine easy to repair?"))
    assert (found.reason, witnesses(found)) == (Reason.NO_CANDIDATE, 0)
    assert found.candidates


async def test_only_what_the_caller_could_be_served_is_a_witness(cache):
    await fill(cache, ANSWERS, scope=["other"])
    await fill(cache, ANSWERS, documents={"help": "1"})
    await cache.store(Question("How should I reset my password?"), ANSWERS[0])
    assert witnesses(await cache.lookup(Question(ASKED))) == 10
    await cache.revise(Revision("help", "2"))
    found = await cache.lookup(Question(ASKED))
    assert (found.hit, witnesses(found)) == (True, 0)


async def test_wordings_follow_their_answer(cache):
    async def served():
        return [(await cache.lookup(Question(q))).answer for q in (FAR, f"{FAR} please", NEAR_MISS)]

    await cache.store(Question(STORED), "30 days.")
    assert await served() == [None] * 3
    await cache.store(Question(STORED), "30 days.", wordings=[FAR, STORED])
    assert await served() == ["30 days.", "30 days.", None]
    corrected = await cache.store(Question(STORED), "60 days.")
    assert await served() == ["60 days.", "60 days.", None]
    assert (await cache.lookup(Question(FAR))).entry_id == corrected.entry_id
    assert not (await cache.lookup(Question(FAR, scope=["other"]))).hit
    await cache.delete(corrected.entry_id)
    assert await served() == [None] * 3


async def test_wordings_end_with_a_revision_or_a_purge(service, cache):
    for user in ("ann", "bo"):
        question = Question(STORED, user=user, documents={user: "1"})
        await cache.store(question, "30 days.", wordings=[FAR])
    await cache.revise(Revision("ann", "2"))
    assert [(await cache.lookup(Question(FAR, user=u))).hit for u in ("ann", "bo")] == [False, True]
    await cache.purge(Purge(user="bo"))
    left = [e async for batch in service.ledger.entries("default") for e in batch]
    assert {entry.key.audience.user for entry in left} == {"ann"}


@pytest.mark.parametrize("wordings", ["one string", [" "], ["q"] * 257])
async def test_bad_wordings_are_refused_before_anything_is_stored(cache, wordings):
    with pytest.raises(InvalidInputError, match="wordings"):
        await cache.store(Question(STORED), "30 days.", wordings=wordings)
    assert not (await cache.lookup(Question(STORED))).hit


@pytest.fixture
async def entry_id(acme):
    return (await post(acme, "store", query=STORED, answer="30 days."))["entry_id"]


async def reason(client, query, **fields):
    return (await post(client, "lookup", query=query, **fields))["reason"]


async def test_a_miss_can_be_taught_and_untaught(acme, entry_id):
    pair = {"entry_id": entry_id, "query": FAR}
    assert not (await post(acme, "lookup", query=FAR))["hit"]
    await post(acme, "feedback", **pair, correct=True)
    assert [await reason(acme, q) for q in (FAR, f"{FAR} please")] == ["exact", "semantic"]
    assert (await acme.post("/v1/feedback/withdraw", json=pair)).status_code == 204
    assert not (await post(acme, "lookup", query=FAR))["hit"]
    assert (await acme.get("/v1/feedback")).text == ""


async def test_a_report_stops_close_rewordings_too(acme, entry_id):
    close = [PARAPHRASE.replace("'", "’"), "what is the time limit for getting a refund please"]
    assert [await reason(acme, query) for query in close] == ["semantic"] * 2
    await post(acme, "feedback", entry_id=entry_id, query=PARAPHRASE, correct=False)
    assert [await reason(acme, query) for query in close] == ["reported_wrong"] * 2
    assert await reason(acme, "What's the deadline for refunds?") == "semantic"


async def test_only_an_admin_lifts_a_report(acme, connect, entry_id):
    bot, pair = connect("bot-key"), {"entry_id": entry_id, "query": PARAPHRASE}
    await post(bot, "feedback", **pair, correct=False)
    await post(bot, "feedback", **pair, correct=True)
    assert (await bot.post("/v1/feedback/withdraw", json=pair)).status_code == 403
    assert await reason(acme, PARAPHRASE) == "reported_wrong"
    await post(acme, "feedback", **pair, correct=True)
    assert await reason(acme, PARAPHRASE) == "semantic"
    assert await reason(acme, PARAPHRASE.replace("'", "’")) == "semantic"


@pytest.mark.parametrize(
    ("route", "verdict"), [("feedback", {"correct": True}), ("feedback/withdraw", {})]
)
async def test_an_admin_lifts_a_report_without_knowing_whose_it_is(acme, entry_id, route, verdict):
    pair = {"entry_id": entry_id, "query": PARAPHRASE}
    await post(acme, "feedback", **pair, correct=False, user="ann")
    assert await reason(acme, PARAPHRASE) == "reported_wrong"
    assert (await acme.post(f"/v1/{route}", json=pair | verdict)).is_success
    assert await reason(acme, PARAPHRASE) == "semantic"


async def test_a_key_limited_to_scopes_affects_only_those(acme, connect, entry_id):
    emea, scope = connect("emea-key"), {"scope": ["emea"]}
    own = (await post(emea, "store", query=STORED, answer=1, **scope))["entry_id"]
    pair = {"entry_id": own, "query": PARAPHRASE}
    await post(emea, "feedback", **pair, correct=False)
    for query in (PARAPHRASE, PARAPHRASE.replace("'", "’")):
        assert await reason(acme, query, **scope) == "reported_wrong"
        assert await reason(acme, query) == "semantic"
    await post(acme, "feedback", **pair, correct=False)
    await post(emea, "feedback", **pair, correct=True)
    assert await reason(acme, PARAPHRASE, **scope) == "reported_wrong"


async def test_teaching_does_not_share_a_name(cache):
    kept = await cache.store(Question(f"Hi, I'm Anna. {STORED}"), "Hi Anna! You have 30 days.")
    assert (await cache.lookup(Question(STORED))).reason == Reason.ABOUT_ASKER
    await cache.feedback(kept.entry_id, STORED, correct=True)
    assert (await cache.lookup(Question(STORED))).answer is None


async def test_a_deleted_answer_takes_its_wordings(service, cache):
    kept = await cache.store(Question(STORED), "30 days.", wordings=[FAR])
    await cache.delete(kept.entry_id)
    left = [e.query async for batch in service.ledger.entries("default") for e in batch]
    await cache.store(Question(STORED), "Something else.")
    assert (left, (await cache.lookup(Question(FAR))).answer) == ([], None)


async def test_a_reported_wording_stays_wrong(cache):
    kept = await cache.store(Question(STORED), "30 days.", wordings=[NEAR := "exchange deadline"])
    await cache.feedback(kept.entry_id, NEAR, correct=False)
    assert not (await cache.lookup(Question(NEAR))).hit
    await cache.store(Question(STORED), "30 days.", wordings=[NEAR])
    assert not (await cache.lookup(Question(NEAR))).hit
