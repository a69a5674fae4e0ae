"""Language tags as partition keys."""

from functools import lru_cache

from langcodes import Language, standardize_tag
from langcodes.tag_parser import LanguageTagError

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_name


@lru_cache(maxsize=512)
def normalise_language(tag: str) -> str:
    """Keep the language, and the script where it is not the usual one: `en`, `zh`, `zh-Hant`."""
    check_name("language", tag, limit=64)
    try:
        language = Language.get(standardize_tag(tag.strip(), macro=True))
    except LanguageTagError:
        language = Language.make()
    if not language.language or not language.is_valid():
        raise InvalidInputError(
            "language", "is not a BCP 47 language tag; use one such as en, zh or zh-Hant"
        )
    script = language.maximize().script
    usual = Language.make(language.language).maximize().script
    return language.language if script == usual else f"{language.language}-{script}"


def base_language(language: str) -> str:
    """`zh` for `zh-Hant`."""
    return language.partition("-")[0]
