"""Tunes on scored pairs, and keeps the result in a policy file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from cache_service.core.errors import SetupError
from cache_service.matching.policy import SHIPPED_POLICIES, Policy, Tuned
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.fit.certify import Certificate, certify, thresholds_of
from cache_service.tuning.measure.bench import Bench
from cache_service.tuning.measure.bounds import CONFIDENCE, traps_needed
from cache_service.tuning.measure.caveats import fingerprint
from cache_service.tuning.measure.figures import Figures, evaluate
from cache_service.tuning.measure.scores import Scored


def read_policy(path: Path) -> Policy | None:
    """The policy to add to. A file that is not one is refused, so that it is not overwritten."""
    try:
        return Policy.read(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"Cannot read the policy file {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise SetupError(
            f"{path} is not a policy file that this release can add to "
            f"({error.errors()[0]['msg']}). Repair or remove it, or choose another --out."
        ) from None


def _fits(policy: Policy, bench: Bench) -> bool:
    return (policy.embedder, policy.judge) == (bench.embedder.identity, bench.judge.identity)


def was_tuned_on(bench: Bench, pairs: Sequence[Pair]) -> bool:
    """Whether the thresholds in force were chosen on just these pairs."""
    for path in (bench.settings.policy_path, *SHIPPED_POLICIES):
        with suppress(SetupError):
            policy = read_policy(path)
            if policy and _fits(policy, bench):
                tuned = policy.tenants.get(bench.tenant, policy.default)
                if tuned:
                    return tuned.basis.get("pairs") == fingerprint(pairs)
    return False


def tune(
    bench: Bench, scored: Sequence[Scored], limit: float, path: Path, tenant: str | None
) -> Figures:
    """Write the thresholds for `tenant` (None: the default) to `path`, if any is certified."""
    certificates = certify(scored, limit)
    thresholds = thresholds_of(certificates, bench.policies.thresholds(tenant))
    basis = {
        "max_false_hits": limit,
        "confidence": CONFIDENCE,
        "certificates": [asdict(certificate) for certificate in certificates],
    }
    warnings = list(_failures(certificates, limit, written=thresholds is not None))
    warnings += [
        f"The threshold for {', '.join(test.languages)} is only {test.threshold:.2f}, so these "
        "traps are easy ones. Real near misses would be served: add some, as `mine` finds them."
        for test in certificates
        if test.threshold is not None and test.threshold < 0.5
    ]
    if thresholds:
        record = basis | {
            "pairs": fingerprint([item.pair for item in scored]),
            "arithmetic": bench.judge.arithmetic,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        tuned = Tuned(pooled=thresholds.pooled, languages=dict(thresholds.languages), basis=record)
        warnings += _write(bench, path, tenant, tuned)
        warnings.append(
            "The rates are on the pairs that chose the thresholds, so they flatter them; only the "
            "bound carries over. Run `eval` on other pairs for a fair hit rate."
        )
    return evaluate(scored, bench.in_force(thresholds)) | {
        "certified": thresholds is not None,
        **basis,
        "traps_needed": traps_needed(limit),
        "policy_file": str(path) if thresholds else None,
        "warnings": warnings,
    }


def _failures(certificates: Sequence[Certificate], limit: float, written: bool) -> Iterator[str]:
    needed, traps = traps_needed(limit), sum(test.traps for test in certificates)
    if traps < needed:
        yield (
            f"Too few traps: a bound of {limit * 100:g}% at {CONFIDENCE:.0%} confidence needs at "
            f"least {needed:,} distinct traps with none served, and there are {traps:,}. Add "
            f"{needed - traps:,} or more, or raise --max-false-hits."
        )
        return
    for test in certificates:
        if test.threshold is None:
            yield (
                f"Not certified for {', '.join(test.languages)}: even the strictest threshold "
                f"serves {test.false_hits:,} of {test.traps:,} traps, a bound of {test.bound:.2%}. "
                "Check their labels, or add traps."
                + (" The threshold is set to 1, which all but ends semantic hits." * written)
            )


def _write(bench: Bench, path: Path, tenant: str | None, tuned: Tuned) -> list[str]:
    warnings = []
    try:
        # This may be the data folder, which is private.
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(path.with_name(f".{path.name}.lock")):
            policy = read_policy(path)
            if policy is None or not _fits(policy, bench):
                if policy:
                    policy.write(old := path.with_name(f"{path.name}.old"))
                    warnings.append(f"The policy was for other models; it is kept as {old}.")
                policy = Policy(embedder=bench.embedder.identity, judge=bench.judge.identity)
            if tenant is not None:
                policy.tenants[tenant] = tuned
            else:
                policy.default = tuned
                if policy.tenants:
                    names = ", ".join(policy.tenants)
                    warnings.append(f"These tenants keep thresholds of their own: {names}.")
            policy.write(path)
    except OSError as error:
        raise SetupError(f"Cannot write the policy file {path}: {error.strerror}.") from error
    return warnings
