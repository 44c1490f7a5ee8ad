"""Writes the docs' tables of settings and figures, and the JSON Schemas, from their declarations.

Run `python -m edgebuild.settings_pages docs`. A table's place in a page is marked by the two lines
`<!-- generated: NAME -->` and `<!-- end -->`.
"""

import argparse
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgebuild.figures import FIGURES, METRICS, Figure, show_difference
from edgebuild.formats.schema import Key
from edgebuild.project import config, json_schema, settings
from edgebuild.project.keys import boards, chips, fleet, functions, platforms, quantizing, sharing, sources

KEY_TABLES = {
    "case": settings.DEFAULTS_KEYS,
    "data": sources.DATA_KEYS,
    "transform": functions.TRANSFORM_KEYS,
    "function": functions.FUNCTION_KEYS,
    "quantize": quantizing.QUANTIZE_KEYS,
    "schedule": fleet.SCHEDULE_KEYS,
    "pipeline": fleet.PIPELINE_KEYS,
    "project": config.CONFIG_KEYS,
    "board": boards.BOARD_KEYS,
    "chip": chips.CHIP_KEYS,
    "iotlab": boards.IOTLAB_KEYS,
    "processor": platforms.MACHINE_KEYS,
    "compiler": platforms.COMPILER_KEYS,
    "cache": sharing.CACHE_KEYS,
    "cluster": sharing.CLUSTER_KEYS,
}
FIGURE_TABLES = {
    "figures": FIGURES.values(),
    "metrics": [figure for key, figure in METRICS.items() if key == "top5" or not key.startswith("top")],
}
PLACE = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def generated_files(docs: Path) -> dict[Path, str]:
    """Returns what each schema, and each page that has such a table, should hold."""
    files = {}
    for name in json_schema.FILES:
        files[docs / f"schemas/{name}.schema.json"] = json.dumps(json_schema.for_file(name), indent=2) + "\n"
    for page in sorted(docs.glob("*.md")):
        text, count = PLACE.subn(_filled, page.read_text(encoding="utf-8"))
        if count:
            files[page] = text
    return files


def _filled(place: re.Match[str]) -> str:
    name = place[1]
    table = _figures_table(FIGURE_TABLES[name]) if name in FIGURE_TABLES else _keys_table(KEY_TABLES[name])
    return f"<!-- generated: {name} -->\n\n{table}\n<!-- end -->"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_line(heading), "|---" * len(heading) + "|\n", *map(_line, rows)]
    return "".join(lines)


def _line(cells: Sequence[str]) -> str:
    escaped = (cell.replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |\n"


def _keys_table(keys: Mapping[str, Key]) -> str:
    rows = [(f"`{name}`", _default(key), key.doc) for name, key in keys.items()]
    return _table(("Key", "Default", "Meaning"), rows)


def _default(key: Key) -> str:
    if key.required:
        return "required"
    if key.default_doc or key.default in (None, "", ()):
        return key.default_doc
    return f"`{key.type.show(key.default)}`"


def _figures_table(figures: Iterable[Figure]) -> str:
    heading = ("Figure", "Meaning", "Its limit", "Regression allowed")
    return _table(heading, map(_figure_row, figures))


def _figure_row(figure: Figure) -> list[str]:
    side = "A floor" if figure.higher_is_better else "A ceiling"
    allowed = f"{figure.allowance * 100:g}%"
    if figure.unit.is_share:
        allowed = show_difference(figure.key, figure.allowance)
    return [f"`{figure.key}`", figure.doc, f"{side}: {figure.unit.expected}", allowed]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the docs' tables of settings, and the schemas.")
    parser.add_argument("docs", type=Path, help="the folder docs/ of a checkout")
    docs = parser.parse_args().docs
    if not (docs / "schemas").is_dir():
        parser.error(f"{docs} has no folder schemas/; name the docs/ of a checkout")
    for path, text in generated_files(docs).items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
