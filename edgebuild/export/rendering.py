"""The templates of an exported folder."""

from pathlib import Path
from typing import Any

import jinja2

from edgebuild.compiler.codegen import ctext

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(array_body=ctext.array_body, comment=ctext.comment)
_TEMPLATES.globals.update(C_TYPES=ctext.C_TYPES)


def render(file: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{file}.j2").render(values)
