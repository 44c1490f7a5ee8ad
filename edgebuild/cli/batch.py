"""`edgebuild batch-compile`, in place of Kneron's batch_opt_compile.py."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from edgebuild import locks
from edgebuild.cli.driving import argument, run_doit
from edgebuild.errors import InputError
from edgebuild.formats.schema import Choice, Duration, Integer
from edgebuild.plan import batch
from edgebuild.project import layout
from edgebuild.project.config import read_config
from edgebuild.scaffold import init_project

_DODO = "from edgebuild.engine.loader import task_batch  # noqa: F401\n"
# Kneron's words, by the code of our error.
_CAUSES = {
    "no model": "no onnx model",
    "no compiler config": "no compiler config",
    "several matches": "several matches",
}


def declare(commands: Any) -> None:
    parser = commands.add_parser("batch-compile", help="compile each subfolder of a tree, incrementally")
    parser.add_argument("platform", metavar="PLATFORM", help="such as 720, ethos-u55-128 or linux-arm64")
    parser.add_argument("source", type=Path, metavar="SRC_MODEL")
    parser.add_argument("output", type=Path, metavar="OUTPUT_DIR")
    parser.add_argument("-d", "--debug", action="store_true", help="pass the compiler its debug flag")
    parser.add_argument("--compiler", metavar="PATH", help="in place of the platform's own")
    parser.add_argument("--timeout", type=argument(Duration()), help="for each case; default: 1 h")
    parser.add_argument(
        "-n", type=argument(Integer(1, 1024)), help="cases at once; default: one for each core"
    )
    parser.set_defaults(command=_compile)


def _compile(options: argparse.Namespace) -> int:
    source, output = options.source.resolve(), options.output.resolve()
    if not source.is_dir():
        raise InputError(f"{options.source}: there is no such folder")
    if output.is_relative_to(source) and output.parent != source:
        raise InputError(
            f"{options.output} lies among the cases; choose an output folder beside {options.source}"
        )
    try:
        platform = argument(Choice("platform", tuple(read_config().platforms)))(options.platform)
    except argparse.ArgumentTypeError as error:
        raise InputError(str(error)) from None
    compiler = options.compiler
    if compiler:
        compiler = os.path.abspath(
            compiler if os.path.exists(compiler) else shutil.which(compiler) or compiler
        )
        if not os.path.isfile(compiler):
            raise InputError(f"--compiler {options.compiler}: there is no such file")
    request = batch.Request(
        platform, str(source), str(output), os.getcwd(), options.debug, compiler, options.timeout
    )

    project = output / ".edgebuild"
    with locks.holding(str(output)):
        project.mkdir(parents=True, exist_ok=True)
        (project / "dodo.py").write_text(_DODO, encoding="ascii")
        init_project(project, samples=False)
        (project / batch.REQUEST).write_text(json.dumps(request._asdict()), encoding="ascii")
        report = run_doit(project, ["-n", str(options.n)] if options.n else [], progress=True)
    return _summarise(report, options.output / project.name)


def _summarise(report: dict[str, Any], project: Path) -> int:
    by_case: dict[str, list[dict[str, Any]]] = {}
    for task in report["tasks"]:
        by_case.setdefault(layout.split_task_name(task["name"])[1], []).append(task)
    for warning in report["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    rows, failed = [], 0
    for case, tasks in sorted(by_case.items()):
        seconds = sum(task["seconds"] for task in tasks)
        failure = next((task for task in tasks if task["status"] == "failed"), None)
        if failure:
            failed += 1
            log = f"\n  log: {project / layout.log_path(failure['name'])}" if failure["seconds"] else ""
            print(f"error in {case}: {failure['reason']}{log}", file=sys.stderr)
        status = f"FAILED [{_CAUSES.get(failure['code'], 'compilation failed')}]" if failure else "SUCCESS"
        time = "N/A" if failure and not seconds else f"{seconds / 60:.2f} minutes"
        rows.append(f"{layout.decode(case):<60}: {status:<30} {time:<12}")
    print(*rows, f"=> [{len(rows) - failed}] cases generated, [{failed}] cases failed", sep="\n")
    return int(bool(failed))
