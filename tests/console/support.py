"""Calls to the console's routes, and a queue to review."""

from cache_service.core.feedback import Review
from cache_service.core.question import Audience


async def ask(client, route, status=200, **body):
    response = await client.post(f"/console/api/{route}", json=body)
    assert response.status_code == status, response.text
    return response.json()


async def judge_drawn(client, correct):
    drawn = (await ask(client, "reviews"))["drawn"]
    await ask(client, "verdict", id=drawn["id"], ticket=drawn["ticket"], correct=correct)
    return drawn


async def fill_queue(service, clock, number, scope=()):
    audience, seen = Audience("acme", scope, None, "en"), await service.ledger.read("acme")
    for n in range(number):
        review = Review(audience, "gone", f"stored {n}", f"asked {n}", 0.9, 0.9, True, clock.now)
        await service.ledger.add_review(review, seen)
