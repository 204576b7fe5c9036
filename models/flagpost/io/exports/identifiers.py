"""Derives ids for the posts of exports that have none."""

from hashlib import blake2b


def derive_post_id(*values: object) -> str:
    """Return an id from `values`, such as time, author and text. It is the same in a later export."""
    return blake2b("\0".join(map(str, values)).encode(errors="replace"), digest_size=10).hexdigest()
