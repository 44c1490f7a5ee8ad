"""Stage `pipeline`."""

from collections.abc import Mapping
from typing import Any

from edgebuild import quiet
from edgebuild.compiler.reference.samples import Samples
from edgebuild.errors import EdgebuildError, MismatchError
from edgebuild.files import write_json
from edgebuild.pipelines import records, trial
from edgebuild.pipelines.pipeline import Pipeline
from edgebuild.project.keys.sharing import ClusterSettings
from edgebuild.step import Job

LEAST_SNR_DB = 20  # below it, 8-bit transfer gets a warning


def run(job: Job) -> None:
    given = job.settings
    cluster = given["cluster"] and ClusterSettings(**given["cluster"])
    with quiet.alone(), Pipeline(job.inputs["split"].parent, cluster, given["timeout"]) as pipeline:
        record = _try_out(pipeline, job)
    record["remarks"] = records.remarks(record)
    record["required_throughput"] = required = given["throughput"]
    table = records.table(record)
    if required and record["measured_throughput"] < required:
        shortfall = (
            f"the throughput is {record['measured_throughput']:,.4g} samples/s, and `require` asks for "
            f"{required:,g}; add a host, or speed up the stage that waits least"
        )
        raise EdgebuildError("\n".join([shortfall, *table]))
    write_json(job.out / "pipeline.json", record)
    (job.out / "pipeline.txt").write_text("\n".join(table) + "\n", encoding="utf-8")
    job.warnings += _warnings(record)


def _try_out(pipeline: Pipeline, job: Job) -> dict[str, Any]:
    samples, probes = Samples.load(job.inputs["samples"]), Samples.load(job.inputs["probes"])
    tolerance = job.settings["tolerance"]
    expected = exact = trial.outputs_for(pipeline, samples)
    verification = trial.verify(samples, exact, tolerance)
    verification["probes"] = trial.verify(probes, trial.outputs_for(pipeline, probes), tolerance, "probe")[
        "samples"
    ]
    transfer_error = None
    if pipeline.split["transfer"] == "int8":
        expected = trial.outputs_for(pipeline, samples, in_8_bits=True)
        transfer_error = trial.transfer_error(samples, exact, expected)
    timing, differing = trial.measure(pipeline, samples, expected, job.settings["duration"])
    if differing:
        raise MismatchError(
            f"{differing} outputs of the timed run differ from those that the same inputs gave before; "
            "please report it with the model"
        )
    return {
        **records.describe(pipeline.split, timing, pipeline.hosts.machines),
        "on_cluster": bool(job.settings["cluster"]),
        "verification": verification,
        "transfer_error": transfer_error,
    }


def _warnings(record: Mapping[str, Any]) -> list[str]:
    return [
        f"8-bit transfer leaves output {position} of {record['model_name']} at {error['snr_db']:.1f} dB; "
        "if that is too little, remove `transfer` from `schedule`"
        for position, error in enumerate(record["transfer_error"] or ())
        if error["snr_db"] is not None and error["snr_db"] < LEAST_SNR_DB
    ]
