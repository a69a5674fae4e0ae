from dataclasses import replace

import pytest

from cache_service import Question, Reason
from cache_service.core.entries import Snapshot
from cache_service.core.lease import LEASE_LIFETIME, VOID_LEASE, issue_lease, redeem_lease
from cache_service.core.question import key_of

KEY = key_of(Question("q"), "en")
SEEN = Snapshot("epoch", 7, 0, {}, [])
LEASE = issue_lease(KEY, SEEN, 1_000)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, 7),
        ({"snapshot": replace(SEEN, clock=9), "now": 999 + LEASE_LIFETIME}, 7),
        ({"now": 1_000 + LEASE_LIFETIME}, Reason.STALE),
        ({"snapshot": replace(SEEN, clock=6)}, Reason.STALE),
        ({"snapshot": replace(SEEN, epoch="another")}, Reason.STALE),
        ({"lease": VOID_LEASE}, Reason.STALE),
        ({"lease": LEASE.replace(".7.", ".6.")}, Reason.INVALID_LEASE),
        ({"lease": "nonsense"}, Reason.INVALID_LEASE),
        ({"key": key_of(Question("other"), "en")}, Reason.INVALID_LEASE),
        ({"key": key_of(Question("q"), "en", proxied=True)}, Reason.INVALID_LEASE),
    ],
)
def test_a_lease_gives_its_clock_or_a_reason(changes, outcome):
    usual = {"lease": LEASE, "key": KEY, "snapshot": SEEN, "now": 1_000}
    assert redeem_lease(**usual | changes) == outcome
