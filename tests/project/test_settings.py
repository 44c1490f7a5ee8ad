"""One declaration gives a setting's reader, default, schema and docs."""

import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest

from edgebuild import settings_pages
from edgebuild.formats.yamlfile import Node
from edgebuild.project import json_schema
from tests.support.edited import edited_package
from tests.support.project import REPOSITORY, small_tflite

DOCS = REPOSITORY / "docs"
NEW_SETTINGS = """
    copies: int = setting(Integer(1, 64), "Copies of a [binary](platforms.md)", default=1)
    spare: str | None = setting(BoardName(), "A board to fall back on", default=None)
"""
SHOW_CASES = """
from edgebuild.project.discovery import discover
found = discover()
for case in found.cases:
    print(case.name, case.settings.copies, case.settings.spare)
for case in found.broken:
    print(case.problem)
"""


def test_the_docs_and_schemas_are_what_the_declarations_give():
    for path, text in settings_pages.generated_files(DOCS).items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m edgebuild.settings_pages docs`"


def test_every_table_has_one_place_in_the_docs():
    places = [name for page in DOCS.glob("*.md") for name in settings_pages.PLACE.findall(page.read_text())]
    assert sorted(places) == sorted([*settings_pages.KEY_TABLES, *settings_pages.FIGURE_TABLES])


@pytest.mark.parametrize("name", json_schema.FILES)
def test_a_schema_is_valid(name):
    meta = jsonschema.Draft7Validator(jsonschema.Draft7Validator.META_SCHEMA)
    assert list(meta.iter_errors(json_schema.for_file(name))) == []


@pytest.mark.parametrize("table", settings_pages.KEY_TABLES)
def test_a_default_can_be_typed_as_the_docs_show_it(table):
    for name, key in settings_pages.KEY_TABLES[table].items():
        assert key.doc
        if isinstance(key.default, str | int | float):
            assert key.type.read(Node("", 1, key.type.show(key.default)), name) == key.default


def test_a_new_setting_is_read_checked_and_documented(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    path = edited_package(folder, "project/settings.py", "all its JSON files\n", NEW_SETTINGS)

    def python(*words):
        env = {**os.environ, "PYTHONPATH": path}
        return subprocess.check_output([sys.executable, *words], cwd=project.folder, env=env, text=True)

    project.write("edgebuild.yml", "boards: {left: {riot: native}}")
    for case, settings in [("a", ""), ("b", "Copies: 4\nspare: left"), ("c", "copies: 65")]:
        project.add_model(case, settings, small_tflite())
    assert python("-c", SHOW_CASES).splitlines() == [
        "a 1 None",
        "b 4 left",
        "cases/c/case.yml:1: copies must be a whole number from 1 to 64, found '65'",
    ]

    docs = shutil.copytree(DOCS, folder / "docs")
    python("-m", "edgebuild.settings_pages", docs)
    assert "| `copies` | `1` | Copies of a [binary](platforms.md) |" in (docs / "cases.md").read_text()
    assert json.loads((docs / "schemas/case.schema.json").read_text())["properties"]["copies"] == {
        "description": "Copies of a binary",
        "type": "integer",
        "minimum": 1,
        "maximum": 64,
    }
