"""The review console: pages rendered on the server, with scripts that fetch and replace fragments."""

from flagpost_stream.server.console import filters, login, pages, policy, review
from flagpost_stream.server.console.rendering import render_error_page

__all__ = ["ROUTERS", "render_error_page"]

ROUTERS = (*review.ROUTERS, *pages.ROUTERS, *filters.ROUTERS, *policy.ROUTERS, *login.ROUTERS)
