"""Routes for login, logout and the static files, which are public because the login page needs them."""

from importlib.resources import files
from mimetypes import guess_file_type

from fastapi import HTTPException, Response
from pydantic import BaseModel

from flagpost_stream.server.console.rendering import render_template
from flagpost_stream.server.http.authorization import (
    SESSION_COOKIE,
    create_console_router,
    create_public_router,
)
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import access

public_router = create_public_router()
moderator_router = create_console_router("moderator")
ROUTERS = (public_router, moderator_router)

_STATIC_FILES = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}


class LoginBody(BaseModel):
    secret: str


@public_router.get("/static/{name}")
async def get_static_file(name: str) -> Response:
    if name not in _STATIC_FILES:
        raise HTTPException(404)
    return Response(_STATIC_FILES[name], media_type=guess_file_type(name)[0])


@public_router.get("/login")
async def get_login_page() -> Response:
    return render_template("login")


@public_router.post("/login")
async def create_session(body: LoginBody, request: ServiceRequest) -> Response:
    """Exchanges a token or the secret of a login link for a session cookie."""
    secret, url = body.secret.strip(), request.settings.url
    # A read rejects invalid secrets, so that unauthenticated requests never occupy the writer thread.
    await request.store.read(access.check_login, secret)
    session_secret = await request.store.write(access.create_session, secret)
    response = Response(status_code=204)
    response.set_cookie(
        SESSION_COOKIE,
        session_secret,
        access.SESSION_SECONDS,
        httponly=True,
        # Lax, so that a link from another site opens the page. Writes also need the console's header.
        samesite="lax",
        secure=bool(url and url.scheme == "https"),
    )
    return response


@moderator_router.post("/logout")
async def delete_session(request: ServiceRequest) -> Response:
    await request.store.write(access.delete_login, request.caller.session_hash)
    response = Response(status_code=204)
    response.delete_cookie(SESSION_COOKIE)
    return response
