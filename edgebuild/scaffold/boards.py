"""Chooses the boards of a new case."""

from collections.abc import Sequence
from pathlib import Path

from edgebuild.errors import EdgebuildError
from edgebuild.project.config import Config
from edgebuild.scaffold.usual_boards import usual_microcontroller
from edgebuild.targets import room
from edgebuild.targets.boards import Board, board_of
from edgebuild.units import format_bytes

_CODE_BYTES = 128 * 1024  # that are left for the kernels and the harness


def obstacle(model: Path, weight_files: Sequence[Path]) -> str:
    """Says why a model does not fit the usual microcontroller, if that can be told."""
    board = board_of(Config().board_settings(usual_microcontroller())[0])
    needs = _needs(model, sum(file.stat().st_size for file in (model, *weight_files)), board)
    excesses = room.excesses(board, needs._replace(constants=needs.constants + _CODE_BYTES))
    if "flash" in excesses:
        return f"its {format_bytes(needs.constants)} do not fit the flash of {board.name}"
    return (
        f"its arena of {format_bytes(needs.arena)} does not fit the RAM of {board.name}" if excesses else ""
    )


def _needs(model: Path, file_bytes: int, board: Board) -> room.Needs:
    """Plans the model's memory, unless its files are too large anyway, or it takes settings to read it."""
    by_files = room.Needs(file_bytes, 0)
    if room.excesses(board, by_files) or model.suffix.lower() not in (".onnx", ".tflite"):
        return by_files
    from edgebuild.compiler.codegen.program import tradeoffs_for
    from edgebuild.compiler.codegen.schedule import runs
    from edgebuild.compiler.load import load_model

    try:
        plan = tradeoffs_for(load_model(model), board.core, "speed").for_speed()
    except EdgebuildError:  # `inspect` will say what is wrong
        return by_files
    kernels = [run.kernel for step in plan.schedule.steps for run in runs(step.statements)]
    constants = {tensor for kernel in kernels for tensor, _ in kernel.arguments if tensor.is_constant}
    return room.Needs(sum(tensor.nbytes for tensor in constants), plan.memory.size)
