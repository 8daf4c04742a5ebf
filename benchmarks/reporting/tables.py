"""A table of results as CSV, Markdown and LaTeX. In each, a name stays plain text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

from hypergraph_ar.utils.formatting import escape_csv_text

#: The ``entries`` of a report's JSON, one per group of runs.
Entries = Sequence[dict[str, Any]]

#: A longer LaTeX table continues in another float, since one cannot span pages.
MAX_LATEX_ROWS = 40
LATEX_MAX_WIDTH = r"\ifdim\width>\linewidth\linewidth\else\width\fi"

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {character: f"{{{character}}}" for character in "[]*`"}  # `\\` reads a [ or * after it.
_LATEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "σ": r"$\sigma$",
    "→": r"$\rightarrow$",
    "−": "$-$",
    "–": "--",
}


@dataclass(frozen=True)
class Number:
    """A numeric cell: its display text, and its value and extra columns for CSV."""

    text: str
    value: float | None
    extras: Mapping[str, float | None] = field(default_factory=dict)
    is_best: bool = False


def format_number(value: float | None, spec: str, scale: float = 1) -> Number:
    """Format ``value * scale`` with ``spec``, or as a dash if ``value`` is ``None``."""
    if value is None:
        return Number("–", None)
    text = f"{value * scale:{'z' * spec.endswith('f')}{spec}}"
    return Number(text.replace("-", "−"), value * scale)


def format_percent(estimate: Mapping[str, Any]) -> Number:
    """Format an accuracy, with its standard deviation if there are several seeds."""
    keys = "mean", "sd", "low", "high"
    mean, sd, low, high = (format_number(estimate.get(key), ".1f", 100) for key in keys)
    text = mean.text if sd.value is None else f"{mean.text} ± {sd.text}"
    interval = {"low": low.value, "high": high.value} if "low" in estimate else {}
    return Number(text, mean.value, {"sd": sd.value, **interval})


def format_p_value(p: float | None) -> Number:
    """Format ``p`` with three decimals."""
    return Number("<0.001", p) if p is not None and p < 0.001 else format_number(p, ".3f")


def mark_best(cells: Sequence[Number]) -> list[Number]:
    """Mark the percentages that display the highest value, unless all do."""
    values = [-1 if cell.value is None else round(cell.value, 1) for cell in cells]
    return [
        replace(cell, is_best=value == max(values) > min(values))
        for cell, value in zip(cells, values, strict=True)
    ]


def format_change(test: Mapping[str, float] | None) -> Number:
    """Format a difference in points, with its interval."""
    if test is None:
        return Number("–", None)
    mean, low, high = (100 * test[key] for key in ("mean", "low", "high"))
    text = f"{mean:+.1f} [{low:+.1f}, {high:+.1f}]".replace("-", "−")
    return Number(text, mean, {"low": low, "high": high})


def escape_markdown(text: str) -> str:
    """Escape Markdown markup, and collapse whitespace."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def escape_latex(text: str) -> str:
    """Escape LaTeX special characters, and collapse whitespace."""
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def to_console_text(text: str) -> str:
    """Replace the symbols of reports that single-byte console encodings lack."""
    return text.replace("−", "-").replace("σ", "sigma")


@dataclass(frozen=True)
class Table:
    """``name`` is the suffix of the table's file names. Commands print ``headline`` tables."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Number]]
    headline: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [isinstance(cell, Number) for cell in self.rows[0]]

    def format_cells(
        self, escape: Callable[[str], str] = to_console_text, bold: str = "{}"
    ) -> list[list[str]]:
        """Format the rows with ``escape``, and the best cells also with the template ``bold``."""

        def format_cell(cell: str | Number) -> str:
            if isinstance(cell, str):
                return escape(cell)
            return (bold if cell.is_best else "{}").format(escape(cell.text))

        return [list(map(format_cell, row)) for row in self.rows]

    def to_csv(self) -> str:
        columns: list[list[Any]] = []
        for title, *cells in zip(self.header, *self.rows, strict=True):
            if not isinstance(cells[0], Number):
                columns.append(list(map(escape_csv_text, (title, *cells))))
                continue
            columns.append([escape_csv_text(title), *(cell.value for cell in cells)])
            for key in dict.fromkeys(key for cell in cells for key in cell.extras):
                columns.append(
                    [escape_csv_text(f"{title} {key}"), *(c.extras.get(key) for c in cells)]
                )
        text = io.StringIO()
        for row in zip(*columns, strict=True):
            csv.writer(text).writerow(f"{v:.8g}" if isinstance(v, float) else v for v in row)
        return text.getvalue()

    def to_markdown(self) -> str:
        header, rows = (
            map(escape_markdown, self.header),
            self.format_cells(escape_markdown, "**{}**"),
        )
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return "\n".join([escape_markdown(self.caption), "", *lines])

    def to_latex(self, label: str) -> str:
        """Format ``booktabs`` tables that shrink to the line width. The first has ``label``."""
        cells = self.format_cells(escape_latex, r"\textbf{{{}}}")
        header, *rows = (
            f"    {' & '.join(row)} \\\\" for row in (map(escape_latex, self.header), *cells)
        )
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = []
        for index, page in enumerate(batched(rows, MAX_LATEX_ROWS, strict=False)):
            caption = escape_latex(self.caption) + " (Continued.)" * bool(index)
            lines += [
                r"\begin{table}",
                r"  \centering\small",
                rf"  \caption{{{caption}}}\smallskip",
            ]
            lines += [] if index else [rf"  \label{{{label}}}"]
            lines += [rf"  \resizebox{{{LATEX_MAX_WIDTH}}}{{!}}{{%"]
            lines += [
                rf"  \begin{{tabular}}{{{columns}}}",
                r"    \toprule",
                header,
                r"    \midrule",
            ]
            lines += [*page, r"    \bottomrule", r"  \end{tabular}}", r"\end{table}"]
        return "\n".join(lines)


def format_latex_figure(file_name: str, caption: str, label: str) -> str:
    """Format a figure that shrinks to the line width and the text height."""
    graphic = r"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]"
    lines = [r"\centering", f"{graphic}{{{file_name}}}", rf"\caption{{{escape_latex(caption)}}}"]
    return "\n  ".join([r"\begin{figure}", *lines, rf"\label{{{label}}}"]) + "\n\\end{figure}"
