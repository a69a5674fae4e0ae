"""An FAQ file that an operator has chosen, read whole before any of it is stored."""

import io
import zipfile
from contextlib import suppress

from cache_service.core.errors import InvalidInputError
from cache_service.files.faq import Faq, read_faq

_MAX_ANSWERS = 10_000
_MAX_UNPACKED = 32 << 20
_LARGER = "split it, or use cache-service warm"


def read_upload(name: str, data: bytes, encoding: str) -> Faq:
    """Its limits are below the command's, because the service that reads it is also serving."""
    if _unpacked_size(data) > _MAX_UNPACKED:
        raise InvalidInputError(
            name, f"unpacks to more than the limit of {_MAX_UNPACKED >> 20} MiB; {_LARGER}"
        )
    try:
        faq = read_faq(name, data, encoding)
    except InvalidInputError as error:
        # The page has a list where the command has a flag.
        cause, flag, _ = error.message.partition("name its encoding, such as --encoding")
        if flag:
            raise InvalidInputError(error.field, f"{cause}choose its encoding") from None
        raise
    if len(faq.items) > _MAX_ANSWERS:
        raise InvalidInputError(
            name, f"has more than the limit of {_MAX_ANSWERS:,} answers; {_LARGER}"
        )
    return faq


def _unpacked_size(data: bytes) -> int:
    """A damaged workbook is left for the reader, which names the damage."""
    with (
        suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(io.BytesIO(data)) as archive,
    ):
        return sum(member.file_size for member in archive.infolist())
    return 0
