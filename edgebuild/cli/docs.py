"""`edgebuild docs`."""

import argparse
from pathlib import Path
from typing import Any

from edgebuild.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[1]


def declare(commands: Any) -> None:
    parser = commands.add_parser("docs", help="print a page of the manual, or list the pages")
    parser.add_argument("page", nargs="?", metavar="PAGE", help="such as operators or docs/operators.md")
    parser.set_defaults(command=_docs)


def _docs(options: argparse.Namespace) -> int:
    # A wheel carries the manual inside the package; in a checkout it lies beside it.
    folder = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"
    pages = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.md"))}
    if not options.page:
        for name, text in pages.items():
            print(f"{name:16} {text.splitlines()[0].lstrip('# ')}")
        print(f"\nThe files are in {folder}")
        return 0
    name = Path(options.page.lower()).stem
    if name not in pages:
        raise InputError(f"the manual has no page {options.page!r}; {suggest(name, pages)}")
    print(pages[name], end="")
    return 0
