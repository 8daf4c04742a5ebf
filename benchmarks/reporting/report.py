"""An experiment's results, written as JSON, CSV, Markdown, LaTeX, plots and one HTML page."""

import hashlib
import json
import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import jinja2

from benchmarks.experiments.evaluation_sample import EvaluationSample
from benchmarks.experiments.run_groups import Group, flag_repeated_clips
from benchmarks.reporting.display_names import resolve_display_names
from benchmarks.reporting.options import build_options_table, describe_training_options
from benchmarks.reporting.tables import Table, escape_markdown, format_latex_figure
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import write_bytes, write_json


@dataclass
class Report:
    """Files in ``output_directory`` prefixed by ``name``. ``results`` is the JSON content."""

    output_directory: Path
    name: str
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: dict[Path, str] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    display_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create(cls, out: str | Path, name: str, title: str) -> Self:
        """Create an empty report, which may overwrite only an earlier report of that name."""
        report = cls(Path(out).expanduser(), name, title)
        if report.output_directory.is_file():
            raise InputError(f"{report.output_directory} is a file. Pass a directory as --out.")
        if not report._marker.exists():
            for path in filter(Path.is_file, report.output_directory.glob(f"{name}[.-]*")):
                if path.suffix in (".json", ".csv", ".md", ".tex", ".html", ".png", ".pdf"):
                    raise InputError(f"The report could overwrite {path}. Choose another --out.")
        return report

    @property
    def _marker(self) -> Path:
        return self.output_directory / ".reports" / self.name.partition("-")[0]

    @property
    def html_path(self) -> Path:
        return self.output_directory / f"{self.name}.html"

    def _write_marker(self) -> None:
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        self._marker.touch()

    def get_cache_path(self, key: Any, suffix: str) -> Path:
        """Return the cache path of the measurement that ``key`` identifies."""
        (directory := self.output_directory / "measured").mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]
        return directory / f"{digest}{suffix}"

    def add_plot(self, name: str, caption: str, draw: Callable[[Path], None]) -> None:
        """Save a plot as PNG and PDF, and add it to the report."""
        self._write_marker()
        path = self.output_directory / f"{self.name}-{name}.png"
        draw(path)
        draw(path.with_suffix(".pdf"))
        self.plots[path] = caption

    def set_display_names(self, labels: Sequence[str], names: Mapping[str, str] | None) -> None:
        """Name the rows with ``labels``. ``names`` overrides the default name of some."""
        self.display_names = resolve_display_names(labels, names or {})

    def describe_group(self, group: Group) -> dict[str, Any]:
        """Return the fields that identify a group in ``results``."""
        return {
            "label": group.label,
            "name": self.display_names[group.label],
            "seeds": [row[0].config.seed for row in group.grid],
            "runs": [str(run.path) for run in group.runs],
            "options": group.options,
        }

    def describe(self, groups: Sequence[Group], sample: EvaluationSample) -> None:
        """Record the data, the split, and the options in which the groups differ."""
        folds, first = groups[0].grid[0], groups[0].first
        protocols = [run.config.protocol for run in folds]
        clips = sum(len(run.split.held_out.ids) for run in folds)
        source = Path(first.metadata.data.source or "").name or first.metadata.data.format
        split = first.metadata.data.split.replace("`", "")
        if len(folds) > 1:
            combination = "pools the clips of" if sample.is_pooled else "is the mean over"
            split = (
                f"Each score {combination} {len(folds)} folds: {', '.join(map(str, protocols))}."
            )
        subjects = f" and {len(sample.subject_names)} subjects" if sample.subjects else ""
        self.notes.append(
            f"{source}: the final weights, scored on {clips:,} {first.evaluation_split} clips of "
            f"{len(first.classes)} classes{subjects}. {split}"
        )
        if repeated_count := sum(sum(flag_repeated_clips(run)) for run in folds):
            self.notes.append(
                f"For {repeated_count:,} of those {clips:,} clips, a training clip has the same "
                "joints. That inflates every score that includes them."
            )
        self.notes += describe_training_options(groups, self.display_names)
        if any(len(group.grid) == 1 for group in groups):
            self.notes.append(
                "With one seed, intervals and p-values omit the variance across training seeds."
            )
        self.tables.append(build_options_table(groups, self.display_names))
        self.results |= {
            "data": source,
            "protocols": protocols,
            "side": first.evaluation_split,
            "clips": clips,
            "pooled": sample.is_pooled,
            "subjects": sample.subject_names,
            "repeated_clips": repeated_count,
        }

    def _format_latex(self) -> str:
        def format_label(kind: str, name: str) -> str:
            return f"{kind}:{re.sub(r'[^A-Za-z0-9]+', '-', name)}"

        parts = [r"% Needs \usepackage{booktabs,graphicx}."]
        parts += [t.to_latex(format_label("tab", f"{self.name}-{t.name}")) for t in self.tables]
        for path, caption in self.plots.items():
            parts.append(
                format_latex_figure(f"{path.stem}.pdf", caption, format_label("fig", path.stem))
            )
        return "\n\n".join(parts) + "\n"

    def write(self) -> Self:
        self._write_marker()
        self.results |= {"notes": self.notes, "pictures": list(map(str, self.plots))}
        write_json(self.output_directory / f"{self.name}.json", self.results)
        images = [(text, b64encode(p.read_bytes()).decode()) for p, text in self.plots.items()]
        template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
        markdown = [f"# {escape_markdown(self.title)}", *map(escape_markdown, self.notes)]
        markdown += [table.to_markdown() for table in self.tables]
        markdown += [f"![{escape_markdown(text)}]({p.name})" for p, text in self.plots.items()]
        files = {
            ".html": jinja2.Template(template, autoescape=True).render(report=self, images=images),
            ".md": "\n\n".join(markdown) + "\n",
            ".tex": self._format_latex(),
            **{f"-{table.name}.csv": table.to_csv() for table in self.tables},
        }
        for suffix, text in files.items():
            write_bytes(self.output_directory / f"{self.name}{suffix}", text.encode())
        return self
