"""The HTML templates, which escape all that they are given."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from carscope.config.params import as_text
from carscope.report.drawing import data_uri
from carscope.report.parts import Figure, Table


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("carscope.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": data_uri, "as_text": as_text, "css_text": _css_text}
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.get_template(name)


def _css_text(text: str) -> str:
    """For the inside of a CSS string."""
    return "".join(c if c.isalnum() else f"\\{ord(c):06x}" for c in str(text))
