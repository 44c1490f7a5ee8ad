"""`edgebuild export`."""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgebuild import tools
from edgebuild.cli.driving import failures, run_doit
from edgebuild.errors import EdgebuildError, InputError, MismatchError, suggest
from edgebuild.export.names import is_taken
from edgebuild.plan import make_plan
from edgebuild.plan.stages import CHECK, CODEGEN, EVALUATE, REFERENCE
from edgebuild.project import layout
from edgebuild.project.discovery import Case, Discovery, discover
from edgebuild.project.settings import identifier
from edgebuild.step import Step
from edgebuild.units import format_names


def declare(commands: Any) -> None:
    parser = commands.add_parser(
        "export", help="write a case's C for CMake, RIOT, Zephyr, ESP-IDF, Arduino and PlatformIO"
    )
    parser.add_argument("case", metavar="CASE", help="its name, such as audio/kws")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--board",
        action="append",
        help="whose kernels to take; needed if the case has several beside host. Give it again for each core",
    )
    parser.add_argument("--self-test", action="store_true", help="add a test with known answers")
    parser.add_argument("--strict", action="store_true", help="write nothing if there is a warning")
    parser.set_defaults(command=_export)


def _export(options: argparse.Namespace) -> int:
    from edgebuild.export.sources import export

    found = discover()
    case = _find(found, options.case)
    name = case.settings.name
    boards = list(dict.fromkeys(_board(case, one) for one in options.board or [None]))
    steps = make_plan(found).steps
    warnings = [*_hidden_header(case), *_namesakes(found, case)]
    for board in boards:
        warnings.extend(_build(steps, case, board))
    if warnings and options.strict:
        raise EdgebuildError("\n".join(["nothing was written, because of --strict:", *warnings]))
    generated = [Path(layout.task_folder(CODEGEN.name, case.name, board)) for board in boards]
    for path in export(generated, name, options.folder, _self_test(case) if options.self_test else None):
        print(f"wrote {path}")
    print(f"The kernels are those for {' and '.join(boards)}.")
    for text in warnings:
        print(f"warning: {text}", file=sys.stderr)
    return 0


def _build(steps: Mapping[str, Step], case: Case, board: str) -> Iterator[str]:
    """Brings a board's C up to date, verifies and judges it, and yields warnings. Wrong outputs raise."""
    codegen, evaluate, check = (
        layout.task_name(stage.name, case.name, board) for stage in (CODEGEN, EVALUATE, CHECK)
    )
    # With a pattern in place of its name, a physical board is not flashed.
    report = run_doit(Path(), [codegen, *(f"*{task}" for task in (evaluate, check) if task in steps)])
    failed = {task["name"]: task["reason"] for task in report["tasks"] if task["status"] == "failed"}
    done = {task["name"] for task in report["tasks"] if task["status"] in ("built", "fresh", "cached")}
    if codegen not in done:
        _generate_regardless(codegen, failures(report))
    if evaluate in failed and not _lacks_programs(steps[evaluate]):
        raise MismatchError(f"{evaluate} failed, so nothing was written: {failed[evaluate]}")
    if evaluate not in done:
        reason = next(iter(failed.values()), f"that flashes a board; run `doit {evaluate}` first")
        yield f"the code for {board} is not verified: {reason}"
    elif check in failed:
        yield f"{check} failed: {failed[check]}"


def _generate_regardless(codegen: str, reasons: Mapping[str, str]) -> None:
    """Generates C that does not fit the board, since the user's own chip may have more flash."""
    if codegen in reasons:
        reasons = failures(run_doit(Path(), ["oversize=yes", codegen]))
    if reasons:
        raise EdgebuildError(next(iter(reasons.values())))


def _lacks_programs(step: Step) -> bool:
    return not all(tools.program_named(tool).find() for tool in step.tools if tools.is_program(tool))


def _hidden_header(case: Case) -> Iterator[str]:
    """Warns if the model's header has the name of a well-known one."""
    name = case.settings.name
    if is_taken(name):
        yield (
            f"{name}.h can hide a header of the C library or of an SDK; add `name: {name}_model` to the "
            f"case.yml in {case.folder}"
        )


def _namesakes(found: Discovery, case: Case) -> Iterator[str]:
    """Warns if other cases get the same name from their folders, as a/net and b/net do."""
    name = case.settings.name
    named_by_folder = [one for one in found.cases if identifier(os.path.basename(one.folder)) == name]
    folders = {one.folder for one in named_by_folder if one.settings.name == name and one.settings.model}
    if case.folder in folders and (others := sorted(folders - {case.folder})):
        yield (
            f"the functions of {format_names(others)} are named {name}_* too, so one firmware cannot hold "
            "both; give each a `name` in its case.yml"
        )


def _self_test(case: Case) -> dict[str, str]:
    from edgebuild.compiler.reference.samples import Samples
    from edgebuild.export import self_test

    probes = Path(layout.task_folder(REFERENCE.name, case.name), "probes.npz")
    if not probes.exists():
        raise InputError(
            f"the self-test needs the reference's answers; `doit reference:{case.name}` says why there are "
            "none"
        )
    return self_test.files(case.settings.name, Samples.load(probes), case.settings.tolerance)


def _find(found: Discovery, written: str) -> Case:
    folder = written.removeprefix(f"{layout.CASES}/").rstrip("/")
    names = (written, layout.encode(folder))
    for broken in found.broken:
        if broken.name in names:
            raise InputError(broken.problem)
    cases = {case.name: case for case in found.cases if case.settings.model}
    for name in names:
        if name in cases:
            return cases[name]
    raise InputError(f"no case with a model is named {written!r}; {suggest(written, cases)}")


def _board(case: Case, written: str | None) -> str:
    own = case.settings.boards
    if written:
        fitting = [board for board in own if board.lower() == written.lower()]
    else:
        fitting = [board for board in own if board != "host"] or list(own)
    if len(fitting) != 1:
        raise InputError(
            f"{case.name} has the boards {', '.join(own) or '[]'}; name one of them with --board, or add "
            "another to `boards` in its case.yml"
        )
    return fitting[0]
