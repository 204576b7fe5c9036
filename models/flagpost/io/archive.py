"""Selects the files that hold posts in the zip file of an export."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from zipfile import BadZipFile, Path, ZipFile

from flagpost.errors import FlagpostError
from flagpost.io.exports.x_archive import TWEET_FILE_NAME

_MEMBER_NAME = re.compile(
    rf"(?:.*/)?(?:{TWEET_FILE_NAME.pattern}|_chat\.txt|[^/]*WhatsApp[^/]*\.txt|result\.json"
    r"|(?:message|post_comments|your_posts\w*)_\d+\.json|(?:reels_)?comments\.json)"
)
_INVALID_ZIP_ERROR = "it is a zip file, but not a valid .xlsx workbook or export; unpack it or save it again"


@contextmanager
def open_export_members(file: IO[bytes]) -> Iterator[list[Path]]:
    """Yield the members of the zip `file` that hold posts, or an empty list if it is a workbook."""
    if not file.seekable():
        raise FlagpostError("a workbook or zip file cannot be read from a pipe; give its file's name")
    try:
        with ZipFile(file) as archive:
            names = archive.namelist()
            if "[Content_Types].xml" in names:
                yield []
                return
            # macOS adds a metadata file of the same name for each member.
            names = [name for name in names if _MEMBER_NAME.fullmatch(name) and "__MACOSX/" not in name]
            if not names:
                raise FlagpostError(_INVALID_ZIP_ERROR)
            root = Path(archive)
            yield [root / name for name in sorted(names)]
    # zipfile raises RuntimeError for a password, and its subclass for an unknown compression method.
    except (BadZipFile, RuntimeError, UnicodeDecodeError) as error:
        raise FlagpostError(_INVALID_ZIP_ERROR) from error
