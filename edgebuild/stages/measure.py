"""Stage `profile`."""

from collections.abc import Mapping
from typing import Any

from edgebuild.boards.evaluation import describe_mishaps, trial_rows
from edgebuild.boards.stepping import SteppingFirmware, microseconds
from edgebuild.compiler.codegen.program import Program
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.reference.samples import Samples
from edgebuild.errors import InputError
from edgebuild.files import write_json
from edgebuild.platforms import stopwatch
from edgebuild.platforms.driver import Elsewhere
from edgebuild.profiles import cuts, measured
from edgebuild.project.keys.sharing import ClusterSettings
from edgebuild.stages.codegen import program_for
from edgebuild.stages.model import open_model, read_model
from edgebuild.step import Job
from edgebuild.targets.boards import board_of
from edgebuild.targets.platforms import Machine
from edgebuild.targets.toolchain_files import headers_read

MAX_DISCREPANCY = 0.25

# The program, the seconds of each of its calls, and further keys for the record.
Measurement = tuple[Program, list[float], dict[str, Any]]


def run(job: Job) -> None:
    given, graph, samples = job.settings, cuts.prepared(read_model(job)), Samples.load(job.inputs["samples"])
    if not (layers := cuts.cut(graph)):
        raise InputError(
            f"{given['model_path']}: has no operators to measure; set `schedule: false` in case.yml"
        )
    rows, measure = (
        trial_rows(samples, given["trials"], given["seed"]),
        _on_host if "machine" in given else _on_board,
    )
    program, seconds, facts = measure(job, cuts.labelled(graph, layers), samples, rows)
    record = {
        "format": 1,
        "model_name": given["model_name"],
        "target": given["target"],
        "dtype": f"torch.{measured.dtype(graph, layers)}",
        "batch_size": cuts.batch_size(graph),
        "layers": len(layers),
        **facts,
        "profile_data": measured.entries(graph, layers, program, seconds),
    }
    for entry, tensors in zip(record["profile_data"], _passed_on(job, graph, layers), strict=True):
        entry["tensors"] = tensors
    write_json(job.out / "profile.json", record)
    (job.out / "profiler_results.yml").write_text(measured.profiler_results(record), encoding="utf-8")
    (job.out / "profile.txt").write_text("\n".join(measured.table(record)) + "\n", encoding="utf-8")
    # Below a microsecond, the clock's own steps decide.
    if abs(sum(seconds) - facts["whole_time"]) > MAX_DISCREPANCY * facts["whole_time"] + 1e-6:
        job.warnings.append(
            f"the layers of {given['model_name']} add up to {sum(seconds) * 1e3:.3g} ms, but one run on "
            f"{given['target']} takes {facts['whole_time'] * 1e3:.3g} ms; raise `trials`, or quieten the "
            "machine"
        )


def _passed_on(job: Job, graph: Graph, layers: list[cuts.Layer]) -> list[list[dict[str, Any]]]:
    """Describes the tensors after each layer, as the model's file names them."""
    file = open_model(job)
    crossings = file.crossings([layer.nodes for layer in layers])
    results = [{"name": y.alias or y.name, "dtype": y.dtype, "shape": list(y.shape)} for y in graph.outputs]
    return [*([file.describe(key) for key in keys] for keys in crossings), results]


def _remote_runner(given: Mapping[str, Any]) -> Elsewhere | None:
    if "hosts" not in given:
        return None
    from edgebuild.pipelines.remote_programs import RemoteRunner  # it takes the extra `cluster`

    return RemoteRunner(given["hosts"], ClusterSettings(**given["cluster"]), given["timeout"])


def _on_host(job: Job, graph: Graph, samples: Samples, rows: list[int]) -> Measurement:
    given, machine = job.settings, Machine.of(job.settings["machine"])
    remote, threads = _remote_runner(given), given.get("threads", 1)
    found = stopwatch.measure(
        graph, given["name"], machine, job.work, samples, rows, given["tolerance"], threads, remote
    )
    if found.is_emulated:
        raise InputError(
            f"this machine lacks instructions of {given['target']}, so it cannot time them; set up a "
            "`cluster` with a worker on such a machine, named as under `hosts`"
        )
    job.discovered += headers_read(job.work)
    facts = {"timing": "measured", "clock_hz": None, "trials": found.rounds, "whole_time": found.whole}
    facts |= {"threads": threads, "host": remote.name if remote else None}
    return found.program, found.calls, {**facts, "verification": found.verification}


def _on_board(job: Job, graph: Graph, samples: Samples, rows: list[int]) -> Measurement:
    board, program = board_of(job.settings), program_for(job, graph)
    stepping = SteppingFirmware(board, program, job.work, job.scratch)
    job.discovered += stepping.firmware.read
    job.read_since_ns = stepping.firmware.read_since_ns
    found = stepping.measure(samples, rows, job.settings["tolerance"])
    job.warnings += describe_mishaps(board, found.mishaps)
    whole, *calls = (microseconds(board, trials) / 1e6 for trials in (found.whole, *found.steps))
    facts = {"timing": board.timing, "clock_hz": board.clock_hz, "trials": len(rows), "whole_time": whole}
    return program, calls, {**facts, "verification": found.verification}
