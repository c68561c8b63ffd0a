"""Template rendering. All values are HTML-escaped, and their control characters are backslash-escaped."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from phenosift.core.escaping import escape_control_characters
from phenosift.core.resource_name import ResourceName
from phenosift.report.summary import format_count


def _escape_control_characters(value: object) -> object:
    return (
        escape_control_characters(value)
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


_ENVIRONMENT = Environment(
    loader=PackageLoader("phenosift.report"),
    autoescape=True,
    finalize=_escape_control_characters,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["count_noun"] = format_count
_ENVIRONMENT.globals["parse_name"] = ResourceName.parse


def render_template(name: str, **context: object) -> str:
    """Return the template `name`, rendered with the variables in `context`."""
    return _ENVIRONMENT.get_template(name).render(context)


def read_asset(name: str) -> Markup:
    """Return the packaged style sheet or script `name`, marked as safe to inline."""
    return Markup((files("phenosift.report") / "templates" / name).read_text(encoding="utf-8"))
