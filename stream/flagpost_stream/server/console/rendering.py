"""Renders the templates. Autoescaping is on, and no template marks a value as safe."""

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from flagpost_stream.evaluation.language_names import get_language_name
from flagpost_stream.messages.decision import Severity
from flagpost_stream.messages.label import CATEGORY_DESCRIPTIONS, MAX_NOTE_CHARS
from flagpost_stream.server.console import formatting, presentation
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import items

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "describe_severity": presentation.describe_severity,
    "format_age": formatting.format_age,
    "format_count": formatting.format_count,
    "format_error": formatting.format_error,
    "format_identifier": formatting.format_identifier,
    "format_percentage": formatting.format_percentage,
    "format_post_date": formatting.format_post_date,
    "format_times": formatting.format_times,
    "format_utc_time": formatting.format_utc_time,
    "get_language_name": get_language_name,
    "get_severity_category": presentation.get_severity_category,
    "highlight_added_words": formatting.highlight_added_words,
}
_environment.tests["http_url"] = formatting.is_http_url
_environment.globals |= {
    "CATEGORY_DESCRIPTIONS": CATEGORY_DESCRIPTIONS,
    "MAX_NOTE_CHARS": MAX_NOTE_CHARS,
    "Severity": Severity,
    "build_filter_options": presentation.build_filter_options,
}


def render_template(template_name: str, **context: object) -> HTMLResponse:
    """Renders `template_name`.html with `context`."""
    return HTMLResponse(_environment.get_template(f"{template_name}.html").render(context))


async def render_page(request: ServiceRequest, template_name: str, **context: object) -> HTMLResponse:
    """Renders `template_name`.html with `context`, the caller, the backlog and the live bundle."""
    bundle = presentation.BundlePresentation(request.serving_state.classifier.bundle.manifest)
    return render_template(
        template_name,
        page=template_name,
        caller=request.caller,
        bundle=bundle,
        backlog=await request.store.read(items.count_open_items),
        health_errors=request.service.health_errors,
        **context,
    )


def render_error_page(request: Request, status: int, message: str) -> HTMLResponse:
    """Renders the page that a browser gets for `request` in place of the JSON error `message`."""
    title, detail = {
        403: ("Your role cannot open this page", "An admin can give you a token with another role."),
        404: ("There is no such page", f"Nothing has the address {request.url.path}."),
    }.get(status, ("This page cannot be shown", message))
    response = render_template("error", title=title, detail=detail)
    response.status_code = status
    return response
