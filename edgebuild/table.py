"""Plain-text tables."""

from collections.abc import Sequence


def align(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Lays out a table, one line per row. `alignment` has a `<` or a `>` for each column."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignment))]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
