"""`edgebuild new` and `edgebuild schema`."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from edgebuild.cli.driving import argument
from edgebuild.errors import InputError
from edgebuild.export.names import is_taken
from edgebuild.project import json_schema, layout
from edgebuild.project.config import BoardName, read_config
from edgebuild.project.discovery import discover
from edgebuild.project.settings import identifier
from edgebuild.scaffold.boards import obstacle
from edgebuild.scaffold.usual_boards import usual_microcontroller


def declare(commands: Any) -> None:
    parser = commands.add_parser("new", help="make a case from a model file")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "case", nargs="?", metavar="CASE", help="its folder under cases/; default: the file's name"
    )
    parser.add_argument(
        "--board",
        action="append",
        help="may be given again; default: host and a Cortex-M4, if the model fits",
    )
    parser.set_defaults(command=_new)

    parser = commands.add_parser("schema", help="print the JSON Schema of a settings file")
    parser.add_argument("file", choices=json_schema.FILES)
    parser.set_defaults(command=_schema)


def _schema(options: argparse.Namespace) -> int:
    print(json.dumps(json_schema.for_file(options.file), indent=2))
    return 0


def _new(options: argparse.Namespace) -> int:
    model: Path = options.model
    if not model.is_file():
        raise InputError(f"{model}: there is no such file")
    read_board = argument(BoardName(tuple(read_config().boards)))
    try:
        boards = [read_board(name) for name in options.board or ("host", usual_microcontroller())]
    except argparse.ArgumentTypeError as error:
        raise InputError(f"--board: {error}") from None
    folder = _free_folder(options.case or model.stem)
    beside = _external_weights(model)
    if not options.board and (reason := obstacle(model, beside)):
        boards = []
        print(f"{model.name} is built as a binary for this machine, and for no board: {reason}")
    folder.mkdir(parents=True)
    for file in (model, *beside):
        copy = folder / file.relative_to(model.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    template = (Path(__file__).parent.parent / "scaffold/case.yml.in").read_text(encoding="utf-8")
    text = template.format(model=json.dumps(model.name, ensure_ascii=False), boards=", ".join(boards))
    if name := _other_name(folder):
        text += f"name: {name}    # of its C files and functions\n"
    (folder / "case.yml").write_text(text, encoding="utf-8")
    print(f"wrote {folder / 'case.yml'}\n\nBuild with: doit")
    return 0


def _other_name(folder: Path) -> str | None:
    """Returns a name for the C, if the folder's own is that of a well-known header or of another case."""
    usual = identifier(folder.name)
    if any(case.settings.name == usual for case in discover().cases if Path(case.folder) != folder):
        whole = identifier("_".join(folder.parts[1:]))
        return whole if whole != usual else f"{usual}_model"
    return f"{usual}_model" if is_taken(usual) else None


def _free_folder(name: str) -> Path:
    found = discover()
    parts = Path(name.removeprefix(f"{layout.CASES}/")).parts
    if not parts or any(part.startswith((".", "/")) for part in parts):
        raise InputError(f"{name!r} cannot name a case; give a folder's name such as audio/kws")
    folder = Path(layout.CASES, *parts)
    if folder.exists():
        raise InputError(f"{folder} exists already; give the case another name")
    for case in found.cases:
        if folder.is_relative_to(case.folder):
            raise InputError(f"{folder} would lie inside the case {case.folder}; give it another name")
    return folder


def _external_weights(model: Path) -> list[Path]:
    if model.suffix.lower() != ".onnx":
        return []
    import onnx
    from google.protobuf.message import DecodeError

    from edgebuild.compiler.frontends.onnx.reader import load_external_weights
    from edgebuild.compiler.load import read_model_file

    try:
        proto = onnx.load_from_string(read_model_file(model))
        return [Path(file) for file in load_external_weights(str(model), proto)]
    except DecodeError:
        raise InputError(
            f"{model}: not an ONNX model, or truncated or corrupt; export or copy it again"
        ) from None
