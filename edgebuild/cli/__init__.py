"""The `edgebuild` command. Each module here declares some of its subcommands."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from edgebuild import __version__
from edgebuild.cli import batch, cache, cases, chips, docs, evaluate, export, init, pipeedge
from edgebuild.engine.signals import Interrupted, raise_on_stop
from edgebuild.errors import EdgebuildError, describe_os_error


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="edgebuild", description="Sets up projects that `doit` then builds, and does single jobs."
    )
    parser.add_argument("--version", action="version", version=f"edgebuild {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (init, cases, batch, evaluate, chips, export, pipeedge, cache, docs):
        module.declare(commands)
    options = parser.parse_args(arguments)

    raise_on_stop()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return options.command(options)
    except Interrupted as stop:
        print(f"error: {stop}", file=sys.stderr)
        return stop.status
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except (EdgebuildError, OSError) as error:
        print(f"error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
    return 1
