"""Parses the XML exports of Disqus and WordPress."""

from collections.abc import Iterator

from flagpost.errors import FlagpostError
from flagpost.io.exports import disqus, wordpress
from flagpost.io.exports.xml_elements import UNDECODABLE, ElementReader
from flagpost.io.lines import DECODING_ERROR
from flagpost.io.platforms.fields import Fields
from flagpost.io.records import Record, Rejected, build_row
from flagpost.io.replies import ReplyIndex


def parse_xml(chunks: Iterator[str]) -> Iterator[list[Record]]:
    """Yield the records that each of `chunks` completes. Raises `FlagpostError` if there is no comment."""
    disqus_adapter, reply_index = disqus.DisqusAdapter(), ReplyIndex()
    has_comment = False
    for elements in ElementReader(disqus.VALUE_PATHS | wordpress.VALUE_PATHS).read_elements(chunks):
        records = []
        for element in elements:
            is_disqus = element.path in disqus.VALUE_PATHS
            post = (
                disqus_adapter.convert_element(element) if is_disqus else wordpress.convert_element(element)
            )
            has_comment = has_comment or post is not None
            if post and post["text"]:
                records.append(_build_record(element.line, post))
        yield reply_index.link_replies(records)
    if not has_comment:
        raise FlagpostError("the XML has no comments in the format of Disqus's or WordPress's export")


def _build_record(line: int, post: Fields) -> Record:
    text = post.pop("text")
    if UNDECODABLE in text or UNDECODABLE in (post["author"] or ""):
        return Rejected(line, DECODING_ERROR)
    return build_row(line, text, {name: value for name, value in post.items() if value})
