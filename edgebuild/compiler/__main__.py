"""Prints a model's graph as it is read, and after each pass that changes it."""

import argparse
import sys

from edgebuild.compiler.codegen.registry import Target
from edgebuild.compiler.codegen.selection import Selector
from edgebuild.compiler.ir.printer import print_graph
from edgebuild.compiler.load import read_graph
from edgebuild.compiler.passes.pipeline import ON_LOAD, each_stage, for_target
from edgebuild.errors import InputError
from edgebuild.targets.cores import CORES, GOALS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m edgebuild.compiler", description=__doc__)
    parser.add_argument("model", help="an ONNX or TFLite file")
    parser.add_argument("--core", choices=CORES, default="portable")
    parser.add_argument("--optimize", choices=GOALS, default="speed")
    options = parser.parse_args()
    try:
        graph = read_graph(options.model)
    except InputError as error:
        sys.exit(str(error))
    selector = Selector(Target(CORES[options.core], GOALS[options.optimize]))
    shown = print_graph(graph)
    print(f"# as read\n{shown}", end="")
    for name, stage in each_stage(graph, (*ON_LOAD, *for_target(selector))):
        if (text := print_graph(stage)) != shown:
            print(f"\n# after {name}\n{text}", end="")
        shown = text


if __name__ == "__main__":
    main()
