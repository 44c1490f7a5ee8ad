"""Instructions, flash and RAM of the generated code, beside the peers' figures. All emulated."""

import argparse
import contextlib
import functools
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.projects import DATA, DOIT, empty_project, timed, verdict
from edgebuild.boards.firmware import build_firmware
from edgebuild.boards.harness_files import ModelCode
from edgebuild.files import read_json
from edgebuild.table import align
from edgebuild.targets.boards import boards

FIGURES = ("instructions", "flash", "ram")
# The most that the geometric mean of the ratios may be, by board and kind of model.
TARGETS = {
    ("qemu-m4", "int8"): (0.60, 0.70, 0.55),
    ("qemu-m4", "float"): (0.40, 1.00, 0.75),
    ("qemu-m3", "int8"): (0.75, 0.70, 0.55),
    ("qemu-m55", "int8"): (0.85, 0.70, 0.55),
}
WORST_INSTRUCTIONS = {("qemu-m4", "int8"): 0.75}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boards", nargs="*", help="default: those with a peer's figures")
    parser.add_argument("--optimize", default="speed")
    options = parser.parse_args()
    if not (DATA / "peers.json").exists():
        print(f"skipped: {DATA} has no peers.json; set EDGEBUILD_TEST_DATA")
        return 0
    peers = {board: models for board, models in read_json(DATA / "peers.json").items() if board in boards()}
    chosen = {board: peers.get(board, dict.fromkeys(peers["qemu-m3"])) for board in options.boards or peers}

    with empty_project() as project:
        for model in {model for models in chosen.values() for model in models}:
            (project / "cases" / model).mkdir()
            (project / "cases" / model / model).symlink_to(DATA / "models" / model)
            its_boards = ", ".join(board for board, models in chosen.items() if model in models)
            settings = f"boards: [{its_boards}]\ntrials: 3\noptimize: {options.optimize}\n"
            (project / "cases" / model / "case.yml").write_text(settings)
        timed([*DOIT, "evaluate"], project)
        verdicts = [line for board, models in chosen.items() for line in _report(project, board, models)]
    print(*verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


@functools.cache
def _empty_firmware(project: Path, board: str) -> dict[str, Any]:
    folder, source = project / f"empty-{board}", Path(__file__).parent / "empty"
    (folder / "work").mkdir(parents=True)
    code = ModelCode("empty", (source / "empty.h").read_text(), (source / "empty.c").read_text())
    with contextlib.redirect_stdout(None):
        return build_firmware(boards()[board], code, folder, folder / "work").memory


def figures(project: Path, board: str, record: dict[str, Any]) -> dict[str, int]:
    """Returns an evaluation's figures, less those of an empty firmware."""
    empty = _empty_firmware(project, board)
    return {
        "instructions": record["instructions"],
        "flash": record["storage"] - empty["storage"],
        "ram": record["memory"] - empty["memory"] + record["stack"],
    }


def _report(project: Path, board: str, models: dict[str, Any]) -> list[str]:
    rows = [[board, *(cell for name in FIGURES for cell in (name, "peer", "ratio"))]]
    ratios: dict[str, list[list[float]]] = {}
    for model, peer in models.items():
        record = read_json(project / "build/evaluate" / model / board / "evaluation.json")
        ours = figures(project, board, record)
        rows.append([model])
        for name, value in ours.items():
            rows[-1] += [
                f"{value:,}",
                *((f"{peer[name]:,}", f"{value / peer[name]:.2f}") if peer else ("-", "-")),
            ]
        if peer:
            kind = (
                "int8" if record["verification"]["reference"] not in ("LiteRT", "ONNX Runtime") else "float"
            )
            ratios.setdefault(kind, []).append([ours[name] / peer[name] for name in FIGURES])
    print(*align(rows, "<" + ">" * 9), "", sep="\n")

    lines = []
    for kind, table in ratios.items():
        for name, column, target in zip(FIGURES, zip(*table, strict=True), TARGETS[board, kind], strict=True):
            lines.append(f"{board} {kind} {name}, geometric mean: {verdict(geometric_mean(column), target)}")
        if (board, kind) in WORST_INSTRUCTIONS:
            worst = max(row[0] for row in table)
            lines.append(
                f"{board} {kind} instructions, worst model: {verdict(worst, WORST_INSTRUCTIONS[board, kind])}"
            )
    return lines


if __name__ == "__main__":
    sys.exit(main())
