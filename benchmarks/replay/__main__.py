"""Compares the generated C, its outputs and its emulated figures between two commits."""

import argparse
import fnmatch
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

from benchmarks.replay import corpus
from benchmarks.replay.comparison import ALLOWANCE, FIGURES, Comparison, compare
from benchmarks.replay.side import Side
from edgebuild.table import align
from edgebuild.targets.boards import boards

Target = tuple[str, str]  # a case and a board


def main() -> int:
    emulated = [name for name, board in boards().items() if board.clock_hz]
    parser = argparse.ArgumentParser(prog="./run benchmark replay", description=__doc__)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="a commit; default: the working tree")
    parser.add_argument("--seeds", type=int, default=12, help="random models of each kind")
    parser.add_argument("--cases", default="*", help="a pattern for the names of the cases")
    parser.add_argument("--boards", nargs="+", default=emulated, choices=emulated)
    parser.add_argument("--one-board", action="store_true", help="for each case, taking them in turns")
    parser.add_argument("--same-c", action="store_true", help="fail on any change of the C, and run nothing")
    parser.add_argument("--folder", type=Path, help="keep the builds here, to look at or to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="edgebuild-replay-") as temporary:
        results = _replay(options, (options.folder or Path(temporary)).resolve())
    print(*_report(results), sep="\n")
    return int(any(result.faults for result in results.values()))


def _replay(options: argparse.Namespace, folder: Path) -> dict[Target, Comparison]:
    old, new = Side(options.old, folder / "old"), Side(options.new, folder / "new")
    targets: list[Target] = []
    for number, case in enumerate(corpus.cases(options.seeds)):
        if not fnmatch.fnmatch(case.name, options.cases):
            continue
        for side in (old, new):
            side.add(case, options.boards)
        chosen = [options.boards[number % len(options.boards)]] if options.one_board else options.boards
        targets += [(case.name, board) for board in chosen]
    if not targets:
        sys.exit(f"no case is named like {options.cases!r}")
    for side in (old, new):
        side.build("codegen", targets)
    changed = [target for target in targets if old.generated(*target) != new.generated(*target)]
    if options.same_c:
        differing = Comparison("other C", ["the C differs"])
        return {target: differing if target in changed else compare(old, new, *target) for target in targets}
    changed = [target for target in changed if old.code(*target) != new.code(*target)]
    old.build("evaluate", [target for target in changed if old.generated(*target)])
    new.build("evaluate", [target for target in changed if old.evaluation(*target)])
    return {target: compare(old, new, *target) for target in targets}


def _report(results: dict[Target, Comparison]) -> list[str]:
    outcomes = Counter(result.outcome for result in results.values())
    lines = align([[str(count), outcome] for outcome, count in outcomes.most_common()], "><")
    if compared := [result.ratios for result in results.values() if result.ratios]:
        rows = [["New over old, emulated", "Best", "Geometric mean", "Worst"]]
        for name in FIGURES:
            ratios = [figures[name] for figures in compared]
            rows.append([name, *(f"{summary(ratios):.3f}" for summary in (min, geometric_mean, max))])
        lines += ["", *align(rows, "<>>>")]
    faults = [
        f"{case}@{board}: {'; '.join(result.faults)}"
        for (case, board), result in results.items()
        if result.faults
    ]
    verdict = f"{len(faults)} of {len(results)} builds differ or are more than {ALLOWANCE:.0%} worse"
    return [*lines, "", *faults, verdict]


if __name__ == "__main__":
    sys.exit(main())
