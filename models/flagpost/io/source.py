"""Opens a file or standard input, and decompresses and decodes it incrementally."""

import codecs
import gzip
import io
import os
import select
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

from flagpost.errors import FlagpostError

_CHUNK_BYTES = 256 * 1024
_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1\x15"
_ZIP_SIGNATURE = b"PK\x03\x04"
_ERROR_BY_UNSUPPORTED_SIGNATURE = {
    b"\xd0\xcf\x11\xe0": "it is an old or password-protected Office file; save it as a plain .xlsx",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; pipe it in from `zstd -dc --long=31`",
    b"\xfd7zXZ\x00": "it is compressed with xz; pipe it in from `xz -dc`",
    b"BZh91AY&SY": "it is compressed with bzip2; pipe it in from `bzip2 -dc`",
    b"7z\xbc\xaf": "it is a 7-Zip archive; unpack it",
    b"Rar!\x1a": "it is a RAR archive; unpack it",
    b"ARROW1\x00": "it is an Arrow or Feather file; save it as Parquet",
    b"Obj\x01": "it is an Avro file; save it as Parquet or JSON Lines",
    b"SQLite format 3\x00": "it is an SQLite database; export the posts as CSV",
    b"%PDF-": "it is a PDF; export the posts as JSON or CSV",
    b"\x89PNG": "it is an image",
    b"\xff\xd8\xff": "it is an image",
}


@contextmanager
def open_source(source: str | Path) -> Iterator[io.BufferedReader]:
    """Open `source`, or standard input for "-". I/O and gzip errors in the block become `FlagpostError`."""
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))
            file = cast(io.BufferedReader, stream)
            for signature, error_message in _ERROR_BY_UNSUPPORTED_SIGNATURE.items():
                if _has_signature(file, signature):
                    raise FlagpostError(error_message)
            yield file
    except EOFError as error:
        raise FlagpostError("the compressed file is truncated") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FlagpostError(f"the compressed file is damaged ({error})") from error
    except OSError as error:
        raise FlagpostError(error.strerror or str(error)) from error


def is_zip_file(file: io.BufferedReader) -> bool:
    return _has_signature(file, _ZIP_SIGNATURE)


def is_parquet_file(file: io.BufferedReader) -> bool:
    return _has_signature(file, _PARQUET_SIGNATURE)


def read_text_chunks(file: io.BufferedReader, encoding: str) -> Iterator[str]:
    """Yield the decoded text of each read from `file`, with line endings translated to line feeds.

    An empty chunk means that the next read may block. Undecodable bytes become surrogates, which
    `find_record_error` reports.
    """
    decoder = io.IncrementalNewlineDecoder(_create_decoder(encoding), translate=True)
    stream = gzip.GzipFile(fileobj=file) if _has_signature(file, _GZIP_SIGNATURE) else file
    is_pipe = not file.seekable()
    try:
        while chunk := stream.read1(_CHUNK_BYTES):
            if text := decoder.decode(chunk):
                yield text
            if is_pipe and not (stream is file and _has_pending_input(file)):
                yield ""
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise FlagpostError(f"it is not {encoding} text; name its encoding with --encoding") from error


def _has_pending_input(pipe: io.BufferedReader) -> bool:
    return os.name == "posix" and bool(select.select([pipe], [], [], 0)[0])


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # Raises LookupError for binary codecs such as base64.
        return codecs.getincrementaldecoder(encoding)("surrogateescape")
    except LookupError as error:
        raise FlagpostError(f"{encoding!r} is not a known text encoding") from error


def _has_signature(file: io.BufferedReader, signature: bytes) -> bool:
    # A standard input that was replaced in-process may be a BytesIO, which has no `peek`.
    return hasattr(file, "peek") and file.peek(len(signature)).startswith(signature)
