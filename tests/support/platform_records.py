"""Builders of records in the formats that Bluesky and Mastodon send."""

import json

DID = "did:plc:exampleexampleexample222"
URI = f"at://{DID}/app.bsky.feed.post/"
EPOCH = 1_790_000_000_000_000


def _build_commit(key, text, operation, record_fields):
    commit = {
        "rev": "3l25zusnsfck2",
        "operation": operation,
        "collection": "app.bsky.feed.post",
        "rkey": str(key),
    }
    record = {"$type": "app.bsky.feed.post", "text": text, "createdAt": "2026-09-21T14:13:20.000Z"}
    return commit if operation == "delete" else commit | {"record": record | record_fields}


def build_commit_v1(sequence, text, operation="create", key=None, **record_fields):
    commit = _build_commit(key or sequence, text, operation, record_fields)
    return {"did": DID, "time_us": EPOCH + sequence, "kind": "commit", "commit": commit}


def build_commit_v2(sequence, text, operation="create", key=None, **record_fields):
    event = {"$type": "network.bsky.jetstream.subscribeEvents#commit", "seq": sequence, "did": DID}
    commit = _build_commit(key or sequence, text, operation, record_fields)
    return {"$type": "message", "payload": event | commit}


def build_status(status_id, html, **fields):
    return {
        "id": str(status_id),
        "url": f"https://example.org/@ada/{status_id}",
        "account": {"id": "7", "acct": "ada@example.org"},
        "content": f"<p>{html}</p>",
        "spoiler_text": "",
        "language": "en",
        "edited_at": None,
        "reblog": None,
    } | fields


def build_stream_event(event, payload):
    payload = payload if isinstance(payload, str) else json.dumps(payload)
    return {"stream": ["public"], "event": event, "payload": payload}
