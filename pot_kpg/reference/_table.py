"""The result of a cross-check, as text and as a table in Jupyter."""

import html
from dataclasses import astuple, dataclass

_HEADS = ("method", "objective", "gap", "marginal error", "forbidden mass", "seconds", "converged")
_FORMATS = ("", ".10g", ".1e", ".1e", ".1e", ".3f", "")


@dataclass(frozen=True)
class Row:
    method: str
    objective: float
    gap: float
    marginal_error: float
    closed_mass: float  # on forbidden pairs
    seconds: float
    converged: bool


@dataclass(frozen=True, repr=False)
class Comparison:
    rows: tuple[Row, ...]
    caption: str

    def _cells(self) -> list[list[str]]:
        return [list(_HEADS), *(list(map(format, astuple(row), _FORMATS)) for row in self.rows)]

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = (
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells
        )
        return "\n".join([*lines, self.caption])

    def _repr_html_(self) -> str:
        rows = (
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) + "</tr>"
            for line, tag in zip(self._cells(), ["th"] + ["td"] * len(self.rows), strict=True)
        )
        return f"<table><caption>{html.escape(self.caption)}</caption>{''.join(rows)}</table>"
