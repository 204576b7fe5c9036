"""Renders the templates of the HTML reports."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(name: str, **variables: object) -> str:
    """Returns the template `name`, in which every one of `variables` is escaped."""
    environment = Environment(
        loader=PackageLoader("flagpost_stream.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(variables)
