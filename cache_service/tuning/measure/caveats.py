"""What a reader should know before trusting a set of figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cache_service.core.feedback import pair_of
from cache_service.core.question import digest
from cache_service.tuning.files.inputs import FITTED_ON, read_pairs
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.measure.bench import Bench


def fingerprint(pairs: Sequence[Pair]) -> str:
    """Recorded in the policy file, so that `eval` can tell the pairs that it was tuned on."""
    return digest(sorted({pair_of(pair.a, pair.b) for pair in pairs}))


def about_settings(bench: Bench) -> Iterator[str]:
    if bench.rules.mode != "semantic":
        yield f"The tenant is in {bench.rules.mode} mode; these figures are for semantic mode."
    tenant = bench.settings.tenants.get(bench.tenant)
    if tenant and (tenant.referee or tenant.audits.share):
        yield "These figures are without the tenant's referee and audits; no backend was called."


def about_pairs(pairs: Sequence[Pair]) -> Iterator[str]:
    labels = defaultdict[str, set[bool]](set)
    for pair in pairs:
        labels[pair_of(pair.a, pair.b)].add(pair.same)
    if fitted := len(labels.keys() & {pair_of(p.a, p.b) for p in read_pairs(FITTED_ON)}):
        yield (
            f"A shipped judge was fitted on {fitted:,} of these pairs, so they flatter it. "
            "Use pairs that it has not seen."
        )
    if repeats := len(pairs) - len(labels):
        yield (
            f"Rows that repeat another pair: {repeats:,}. Rates count every row, so their "
            "intervals are too narrow; `tune` counts each trap once."
        )
    if disputed := sum(len(both) > 1 for both in labels.values()):
        yield f"Pairs that are labelled both ways: {disputed:,}. `tune` takes them for traps."
    if any(pair.kind in ("mined", "feedback", "referee") for pair in pairs):
        yield (
            "Mined pairs and feedback are not a random sample of traffic: rates and bounds "
            "describe pairs chosen that way."
        )
