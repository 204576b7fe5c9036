"""Streams selected elements of an XML document as flat dictionaries, in bounded memory."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from xml.parsers import expat

from flagpost.errors import FlagpostError

MAX_TOKEN_CHARS = 8 * 1024 * 1024
"""The maximum distance between two tags."""
MAX_ELEMENT_DESCENDANTS = 100_000
MAX_DEPTH = 64
MAX_DISTINCT_NAMES = 10_000

UNDECODABLE = "\ufdd0"
"""A noncharacter that stands for undecodable bytes, whose surrogates expat would refuse."""

_SURROGATES = re.compile("[\ud800-\udfff]")
# XML forbids these characters, but WordPress and Disqus export them as their users typed them.
_FORBIDDEN_CHARS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(slots=True)
class Element:
    """A selected element. Paths have no namespace prefixes, which differ between versions of a format."""

    path: str
    line: int
    parent: Element | None
    """The enclosing selected element."""
    values: dict[str, str] = field(default_factory=dict)
    """The first text at each relative path, such as "author/name", "@id" or "parent/@id"."""
    descendant_count: int = 0


class ElementReader:
    """Reads the elements whose paths are the keys of `value_paths`, with the relative paths listed there."""

    def __init__(self, value_paths: Mapping[str, Collection[str]]) -> None:
        self._value_paths = value_paths
        self._root_names = {path.partition("/")[0] for path in value_paths}
        self._paths: list[str] = []
        self._texts: list[str] = []
        self._element: Element | None = None
        self._finished_elements: list[Element] = []
        self._chars_since_tag = 0
        self._names: dict[str, str] = {}
        self._parser = expat.ParserCreate(intern=self._names)
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start_element
        self._parser.EndElementHandler = self._end_element
        self._parser.CharacterDataHandler = self._texts.append
        self._parser.StartDoctypeDeclHandler = self._check_doctype

    def read_elements(self, chunks: Iterator[str]) -> Iterator[list[Element]]:
        """Yield the elements that each of `chunks` completes, then raise `FlagpostError` for any error."""
        is_at_start = True
        try:
            for chunk in chunks:
                # WordPress plug-ins print blank lines before the XML declaration.
                chunk = chunk.lstrip() if is_at_start else chunk
                is_at_start = is_at_start and not chunk
                self._chars_since_tag += len(chunk)
                self._parser.Parse(_SURROGATES.sub(UNDECODABLE, _FORBIDDEN_CHARS.sub(" ", chunk)))
                if self._chars_since_tag > MAX_TOKEN_CHARS:
                    raise self._build_limit_error(f"{MAX_TOKEN_CHARS:,} characters")
                yield self._take_elements()
            self._parser.Parse("", True)
        except (expat.ExpatError, FlagpostError) as error:
            yield self._take_elements()
            if isinstance(error, FlagpostError):
                raise
            cause = expat.ErrorString(error.code)
            if cause in (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN):
                cause += ", so the file may be truncated"
            raise FlagpostError(f"line {error.lineno} is not valid XML: {cause}") from error
        yield self._take_elements()

    def _take_elements(self) -> list[Element]:
        elements, self._finished_elements = self._finished_elements, []
        return elements

    def _check_doctype(self, name: str, system_id: object, public_id: object, has_subset: int) -> None:
        self._check_root_name(name)
        if has_subset:
            raise FlagpostError("its DOCTYPE declares entities or other markup, which no export does")

    def _check_root_name(self, name: str) -> None:
        if name.rpartition(":")[2] not in self._root_names:
            raise FlagpostError(
                f"it is XML with the root <{name[:40]}>, and only the XML of Disqus and WordPress is read; "
                "convert it to CSV or JSON"
            )

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        paths, local_name = self._paths, name.rpartition(":")[2][:100]
        if not paths:
            self._check_root_name(name)
        paths.append(path := f"{paths[-1]}/{local_name}" if paths else local_name)
        if len(paths) > MAX_DEPTH or len(self._names) > MAX_DISTINCT_NAMES:
            raise self._build_limit_error(f"{MAX_DEPTH} levels or {MAX_DISTINCT_NAMES:,} distinct names")
        self._texts.clear()
        self._chars_since_tag = 0
        if path in self._value_paths:
            self._element = Element(path, self._parser.CurrentLineNumber, self._element)
        if element := self._element:
            element.descendant_count += 1
            if element.descendant_count > MAX_ELEMENT_DESCENDANTS:
                raise self._build_limit_error(f"{MAX_ELEMENT_DESCENDANTS:,} nested elements")
            for attribute_name, value in attributes.items():
                self._store_value(element, f"{path}/@{attribute_name.rpartition(':')[2]}", value)

    def _end_element(self, name: str) -> None:
        path = self._paths.pop()
        if element := self._element:
            if path == element.path:
                self._finished_elements.append(element)
                self._element = element.parent
            else:
                self._store_value(element, path, "".join(self._texts))
        self._texts.clear()
        self._chars_since_tag = 0

    def _store_value(self, element: Element, path: str, value: str) -> None:
        if (relative_path := path[len(element.path) + 1 :]) in self._value_paths[element.path]:
            element.values.setdefault(relative_path, value.strip())

    def _build_limit_error(self, limit: str) -> FlagpostError:
        return FlagpostError(
            f"the element on line {self._parser.CurrentLineNumber} is over the limit of {limit}"
        )
