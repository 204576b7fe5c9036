"""Reads a bundle: a directory with a manifest, ONNX graphs and arrays, each verified by its SHA-256."""

import hashlib
import io
import mmap
import os
import threading
import weakref
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from pydantic_core import from_json

from flagpost.errors import BundleError
from flagpost.forking import register_thread_pools
from flagpost.manifest import FORMAT_VERSION, Manifest
from flagpost.migration import migrate_format_2
from flagpost.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from flagpost.text.subword_tokenizer import SubwordTokenizer

DEFAULT_DIRECTORY = Path(__file__).parent / "bundled"
MANIFEST_FILE = "manifest.json"
VOCABULARY_FILE = "vocabulary.json"
LANGUAGE_ID_FILE = "language.npz"


class Bundle:
    """Verifies every file in `directory` at once, and loads each graph on first use. Thread-safe.

    The files stay open, so `directory` may be renamed or deleted while the bundle is in use.
    `threads` is the size of ONNX Runtime's thread pool for each graph.
    """

    def __init__(self, directory: str | os.PathLike[str] = DEFAULT_DIRECTORY, threads: int = 1) -> None:
        # Absolute, because graphs are loaded later, when the working directory may have changed.
        self.directory = Path(directory).absolute()
        self.threads = threads
        self._sessions: dict[str, InferenceSession] = {}
        self._tokenizers: dict[str, SubwordTokenizer] = {}
        self._load_lock = threading.Lock()
        self._open_files = ExitStack()
        weakref.finalize(self, self._open_files.close)
        self._descriptors = {MANIFEST_FILE: self._open_file(MANIFEST_FILE)}
        with self._map_file(MANIFEST_FILE) as content:
            manifest_json = bytes(content)
        self.digest = hashlib.sha256(manifest_json).hexdigest()
        self.manifest = self._parse_manifest(manifest_json)
        for name in self.manifest.files:
            self._descriptors[name] = self._open_file(name)
            self._verify_file(name)
        if threads > 1:
            register_thread_pools(self)

    def copy_files_privately(self) -> None:
        """Reads from anonymous copies from now on, so that overwriting the files has no effect."""
        from tempfile import TemporaryFile  # slow to import, and only `serve` and workers need it

        for name in self.manifest.files:
            copy = self._open_files.enter_context(TemporaryFile())  # noqa: SIM115
            copy.write(self.read_bytes(name))
            copy.flush()
            self._descriptors[name] = copy.fileno()

    def read_bytes(self, name: str) -> bytes:
        """Returns the verified content of the file `name`."""
        with self._map_file(name) as mapped_content:
            content = bytes(mapped_content)
        self._verify_digest(name, hashlib.sha256(content).hexdigest())
        return content

    def load_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return dict(np.load(io.BytesIO(self.read_bytes(name))))

    def load_json(self, name: str) -> Any:
        # Twice as fast as the standard library's parser, which shortens every start.
        return from_json(self.read_bytes(name), cache_strings=False)

    def load_vocabulary(self) -> Vocabulary:
        return Vocabulary(**self.load_json(VOCABULARY_FILE))

    def get_session(self, name: str) -> InferenceSession:
        """Returns the session of the ONNX file `name`, which all languages and threads share."""
        if name not in self._sessions:
            with self._load_lock:
                if name not in self._sessions:
                    self._sessions[name] = self._load_session(name)
        return self._sessions[name]

    def get_tokenizer(self, name: str) -> SubwordTokenizer:
        """Returns the tokenizer of the subword file `name`, which all languages and threads share."""
        if name not in self._tokenizers:
            from flagpost.text.subword_tokenizer import SubwordTokenizer  # `tokenizers` is slow to import

            with self._load_lock:
                if name not in self._tokenizers:
                    self._tokenizers[name] = SubwordTokenizer(self.load_json(name))
        return self._tokenizers[name]

    def close_sessions(self) -> None:
        """Releases the sessions and their threads. `get_session` loads them again."""
        self._sessions.clear()

    def create_damage_error(self, cause: str) -> BundleError:
        return BundleError(f"the bundle {self.directory} is damaged: {cause}")

    def _load_session(self, name: str) -> InferenceSession:
        # A session that is created from bytes keeps a reference to them, so prefer the path.
        with suppress(OSError):
            if os.path.samestat((self.directory / name).stat(), os.fstat(self._descriptors[name])):
                self._verify_file(name)
                return open_session(self.directory / name, self.threads)
        return open_session(self.read_bytes(name), self.threads)

    def _open_file(self, name: str) -> int:
        """Returns a descriptor of the file `name`, which is closed with the bundle."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise self.create_damage_error(f"{name} is outside its directory")
        try:
            return self._open_files.enter_context((self.directory / name).open("rb", buffering=0)).fileno()
        except OSError as error:
            raise BundleError(f"cannot read the bundle {self.directory}: {name}: {error.strerror}") from error

    @contextmanager
    def _map_file(self, name: str) -> Iterator[Buffer]:
        """Yields the content of `name`. Unlike `read`, this uses no file offset, which forks would share."""
        if name not in self._descriptors:
            raise self.create_damage_error(f"{name} has no checksum")
        if not os.fstat(self._descriptors[name]).st_size:
            yield b""
            return
        with mmap.mmap(self._descriptors[name], 0, access=mmap.ACCESS_READ) as content:
            yield content

    def _verify_file(self, name: str) -> None:
        with self._map_file(name) as content:
            self._verify_digest(name, hashlib.sha256(content).hexdigest())

    def _verify_digest(self, name: str, digest: str) -> None:
        if digest != self.manifest.files.get(name):
            raise self.create_damage_error(f"{name} does not match its checksum")

    def _parse_manifest(self, manifest_json: bytes) -> Manifest:
        try:
            fields = from_json(manifest_json)
        except ValueError as error:
            raise self.create_damage_error(f"{MANIFEST_FILE} is not JSON") from error
        try:
            return Manifest.model_validate(self._migrate_manifest(fields))
        except ValidationError as error:
            first_error = error.errors()[0]
            parts = (MANIFEST_FILE, ".".join(map(str, first_error["loc"])), first_error["msg"])
            raise self.create_damage_error(": ".join(filter(None, parts))) from error

    def _migrate_manifest(self, fields: Any) -> Any:
        format_version = fields.get("format", FORMAT_VERSION) if isinstance(fields, dict) else FORMAT_VERSION
        if format_version == FORMAT_VERSION:
            return fields
        if format_version == 2:
            try:
                return migrate_format_2(fields)
            except (KeyError, TypeError, AttributeError) as error:
                cause = f"{MANIFEST_FILE} is not a valid format 2 manifest ({error!r})"
                raise self.create_damage_error(cause) from error
        remedy = (
            "switch to the default bundle, and run `flagpost models retrain` to learn your labels again"
            if format_version == 1
            else "upgrade flagpost"
        )
        raise BundleError(
            f"the bundle {self.directory} has format {format_version!r},"
            f" but this release reads formats 2 and {FORMAT_VERSION}: {remedy}"
        )


def open_session(graph: bytes | Path, threads: int = 1) -> InferenceSession:
    """Creates a CPU session with `threads` threads from `graph`, an ONNX file's content or path."""
    import onnxruntime  # slow to import, and most posts exit at the screen

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # A memory pattern is cached per input shape, and shapes rarely repeat here.
    options.enable_mem_pattern = False
    # Frees the original weights after they are prepacked, which the arena allocator would not.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    return session
