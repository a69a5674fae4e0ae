"""Every outcome has one name, used in replies, headers, metrics and logs alike."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a lookup hit or missed, or why a store or a revision took effect or did not."""

    # A lookup hit.
    EXACT = auto()
    SEMANTIC = auto()

    # A lookup missed or a store was refused.
    TOOLS = auto()
    PERSONAL = auto()
    TIME_BOUND = auto()
    CREATIVE = auto()
    RULE_BYPASS = auto()
    STALE = auto()

    # A lookup missed.
    NO_CANDIDATE = auto()
    EXPIRED = auto()
    DOCUMENTS = auto()
    EXACT_ONLY = auto()
    RULE_EXACT = auto()
    WORDING = auto()
    ABOUT_ASKER = auto()
    DIFFERENT_NAME = auto()
    DIFFERENT_LANGUAGE = auto()
    DIFFERENT_NUMBER = auto()
    DIFFERENT_UNIT = auto()
    DIFFERENT_DATE = auto()
    DIFFERENT_IDENTIFIER = auto()
    LOW_CONFIDENCE = auto()
    AMBIGUOUS = auto()
    REPORTED_WRONG = auto()
    SHADOW = auto()
    UNAVAILABLE = auto()
    BUSY = auto()

    # The proxy went round the cache, or did not store a reply.
    SERVER_STATE = auto()
    UNSUPPORTED = auto()
    CACHE_CONTROL = auto()
    INCOMPLETE = auto()
    CHECK_FAILED = auto()
    DEFERRED = auto()

    # Every backend failed, and the proxy served an expired answer.
    STALE_IF_ERROR = auto()

    # Only in the explanation of a lookup.
    NOT_JUDGED = auto()

    # A store.
    STORED = auto()
    INVALID_LEASE = auto()
    TOO_LARGE = auto()

    # A revision.
    APPLIED = auto()
    UNCHANGED = auto()
    DUPLICATE = auto()
    OUT_OF_ORDER = auto()
    IGNORED = auto()
