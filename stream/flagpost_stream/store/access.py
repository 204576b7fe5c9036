"""Tokens, one-time login links and sessions. The store holds only the hashes of their secrets."""

import secrets
import sqlite3
import time
from hashlib import sha256
from typing import Literal, NamedTuple

from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError, LoginError, NotFoundError
from flagpost_stream.store.roles import CONSOLE_ROLES, Role

LINK_SECONDS = DAY
SESSION_SECONDS = 7 * DAY
OWNER = "owner"
SECRET_PREFIX = "fp_"

type _LoginKind = Literal["link", "session"]


class Caller(NamedTuple):
    name: str
    role: Role
    session_hash: bytes
    """The hash of the presented secret. It distinguishes two sessions of one token."""


class Token(NamedTuple):
    id: int
    name: str
    role: Role


class TokenSummary(NamedTuple):
    name: str
    role: Role
    created_at: float


def create_token(db: Db, name: str, role: Role, actor: str, secret: str | None = None) -> str:
    """Creates a token and returns its `secret`, which is random by default.

    Raises `ConflictError` if `name` is in use, or if another token has or had `secret`.
    """
    secret = secret or _generate_secret()
    if db.execute("SELECT 1 FROM tokens WHERE digest = ?", (_hash_secret(secret),)).fetchone():
        raise ConflictError("this secret belongs to another token, or was revoked")
    try:
        db.execute(
            "INSERT INTO tokens (name, role, digest, created_at) VALUES (?, ?, ?, ?)",
            (name, role, _hash_secret(secret), time.time()),
        )
    except sqlite3.IntegrityError as error:
        raise ConflictError(f"there is already a token named {name!r}; revoke it first") from error
    log_activity(db, actor, "created a token", f"{name} ({role})")
    return secret


def revoke_token(db: Db, name: str, actor: str) -> None:
    """Revokes the token `name`, which also invalidates its sessions and login links."""
    db.execute("UPDATE tokens SET revoked_at = ? WHERE id = ?", (time.time(), _get_token(db, name).id))
    log_activity(db, actor, "revoked a token", name)


def list_tokens(db: Db) -> list[TokenSummary]:
    """Returns the tokens that are not revoked, sorted by name."""
    rows = db.execute("SELECT name, role, created_at FROM tokens WHERE revoked_at IS NULL ORDER BY name")
    return [TokenSummary(*row) for row in rows]


def create_login_link(db: Db, name: str) -> str:
    """Returns the secret of a one-time login link for the token `name`."""
    token = _get_token(db, name)
    if token.role not in CONSOLE_ROLES:
        raise ConflictError(f"{name!r} is a {token.role}, which cannot use the console")
    return _create_login(db, token.id, "link", LINK_SECONDS)


def create_owner_link(db: Db) -> str | None:
    """Creates the first admin, discards its token, and returns a login link. Later calls return None."""
    if db.execute("SELECT 1 FROM tokens WHERE name = ?", (OWNER,)).fetchone():
        return None
    create_token(db, OWNER, "admin", "serve")
    return create_login_link(db, OWNER)


def check_login(db: Db, secret: str) -> Token:
    """Returns the token that `secret`, a link's or a token's, may log in as. Raises `LoginError` if none."""
    digest = _hash_secret(secret)
    token = _find_token_by_login(db, digest, "link") or _find_token(db, "digest = ?", digest)
    if not token or token.role not in CONSOLE_ROLES:
        raise LoginError("That is not a moderator's token, or the link has been used or has expired.")
    return token


def create_session(db: Db, secret: str) -> str:
    """Exchanges the `secret` of a link or a token for a session's secret. A link is consumed."""
    token = check_login(db, secret)
    delete_login(db, _hash_secret(secret))
    log_activity(db, token.name, "logged in")
    return _create_login(db, token.id, "session", SESSION_SECONDS)


def delete_login(db: Db, session_hash: bytes) -> None:
    db.execute("DELETE FROM logins WHERE digest = ?", (session_hash,))


def authenticate_caller(db: Db, secret: str, *, is_session: bool) -> Caller | None:
    """Returns the caller that `secret` identifies: a session's secret if `is_session`, else a token's."""
    digest = _hash_secret(secret)
    token = (
        _find_token_by_login(db, digest, "session") if is_session else _find_token(db, "digest = ?", digest)
    )
    return Caller(token.name, token.role, digest) if token else None


def _generate_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(24)


def _hash_secret(secret: str) -> bytes:
    # Secrets have 192 random bits, so a slow hash would add nothing.
    return sha256(secret.encode()).digest()


def _create_login(db: Db, token_id: int, kind: _LoginKind, lifetime_seconds: int) -> str:
    secret = _generate_secret()
    db.execute(
        "INSERT INTO logins (digest, token_id, kind, expires_at) VALUES (?, ?, ?, ?)",
        (_hash_secret(secret), token_id, kind, time.time() + lifetime_seconds),
    )
    return secret


def _find_token(db: Db, condition: str, *parameters: object) -> Token | None:
    """Returns the unrevoked token that satisfies the SQL `condition`."""
    rows = db.execute(
        f"SELECT id, name, role FROM tokens WHERE revoked_at IS NULL AND {condition}", parameters
    ).fetchall()
    return Token(*rows[0]) if rows else None


def _find_token_by_login(db: Db, digest: bytes, kind: _LoginKind) -> Token | None:
    condition = "id = (SELECT token_id FROM logins WHERE digest = ? AND kind = ? AND expires_at > ?)"
    return _find_token(db, condition, digest, kind, time.time())


def _get_token(db: Db, name: str) -> Token:
    if token := _find_token(db, "name = ?", name):
        return token
    raise NotFoundError(f"there is no token named {name!r}")
