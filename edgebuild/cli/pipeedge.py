"""`edgebuild models`, `device-types` and `schedule`, with the flags and files of PipeEdge's programs."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from edgebuild.cli.driving import argument
from edgebuild.files import replace_users_file
from edgebuild.formats import pipeedge_files
from edgebuild.formats.schema import Number, Text
from edgebuild.profiles import extend, pipeedge
from edgebuild.project.keys.fleet import SCHEDULE_KEYS


def declare(commands: Any) -> None:
    models = commands.add_parser("models", help="add a profile's model to a models.yml")
    models.add_argument("-o", "--models-yml", default="models.yml", help="default: %(default)s")
    models.set_defaults(command=_models)

    types = commands.add_parser("device-types", help="add a profile's times to a device_types.yml")
    types.add_argument("dev_type", metavar="TYPE", type=argument(Text()), help="the device type's name")
    types.add_argument("-o", "--dev-types-yml", default="device_types.yml", help="default: %(default)s")
    types.add_argument("-dtm", "--dev-type-mem", type=argument(Number(0)), help="a new type's memory in MB")
    types.add_argument("-dtb", "--dev-type-bw", type=argument(Number(0)), help="its bandwidth in Mbps")
    types.set_defaults(command=_device_types)
    for parser in (models, types):
        parser.add_argument(
            "-i", "--results-yml", default="profiler_results.yml", help="default: %(default)s"
        )
        parser.add_argument("-f", "--overwrite", action="store_true", help="replace an entry that exists")

    schedule = commands.add_parser("schedule", help="print the best split of a model over hosts")
    schedule.add_argument("-m", "--model-name", help="default: google/vit-base-patch16-224")
    for name, key in SCHEDULE_KEYS.items():
        short = {"dtype": ["-d"], "batch_size": ["-b"], "buffers_in": ["-i"], "buffers_out": ["-o"]}
        flags = [*short.get(name, ()), "--" + name.replace("_", "-")]
        schedule.add_argument(*flags, type=argument(key.type), help=key.plain_doc)
    schedule.add_argument("-M", "--models-file", default="models.yml", help="default: %(default)s")
    schedule.add_argument("-T", "--dev-types-file", default="device_types.yml", help="default: %(default)s")
    schedule.add_argument("-D", "--dev-file", default="devices.yml", help="default: %(default)s")
    schedule.add_argument("--json", metavar="FILE", help="also write each stage's figures")
    schedule.set_defaults(command=_schedule)


def _models(options: argparse.Namespace) -> int:
    return _convert(
        options, None, lambda profile: extend.add_model(options.models_yml, profile, options.overwrite)
    )


def _device_types(options: argparse.Namespace) -> int:
    path = options.dev_types_yml
    given = {"mem_MB": options.dev_type_mem, "bw_Mbps": options.dev_type_bw}
    return _convert(
        options, options.dev_type, lambda profile: extend.add_timing(path, profile, given, options.overwrite)
    )


def _convert(
    options: argparse.Namespace, kind: str | None, add: Callable[[pipeedge.Profile], list[str]]
) -> int:
    """Reads the profile and has it added. Standard output is PipeEdge's, for the scripts that read it."""
    lines: list[str] = []
    try:
        profile = pipeedge.read_profile(options.results_yml, kind)
        if warning := pipeedge.layer_count_warning(profile.model_name, len(profile.time_s)):
            lines.append(warning)
        lines += add(profile)
    except pipeedge.RefusalError as refusal:
        lines += refusal.lines
        raise
    finally:
        for line in lines:
            print(line)
    return 0


def _schedule(options: argparse.Namespace) -> int:
    from edgebuild.scheduling import result
    from edgebuild.scheduling.request import Catalogue, Request

    given = {field.name: getattr(options, field.name) for field in fields(Request)}
    request = Request(**{name: value for name, value in given.items() if value is not None})
    catalogue = Catalogue(
        pipeedge_files.read_models(options.models_file),
        pipeedge_files.read_device_types(options.dev_types_file),
        pipeedge_files.read_devices(options.dev_file),
    )
    warnings: list[str] = []
    try:
        record = result.schedule(catalogue.problem(request, warnings), request)
        if caveat := result.caveat(record):
            warnings.append(caveat)
    except result.NoScheduleError:
        print("[]")
        raise
    finally:
        for warning in warnings:
            print(f"Warning: {warning}", file=sys.stderr)
    if options.json:
        replace_users_file(options.json, json.dumps(record, indent=2) + "\n")
    print(result.pipeedge_schedule(record), end="")
    print(*result.table(record), sep="\n", file=sys.stderr)
    return 0
