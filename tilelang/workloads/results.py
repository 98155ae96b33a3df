"""What a sweep found: as a table, CSV, JSON and a plot."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from ..files import has_keys, write_file, write_files
from ..report.report import as_text, rich_table

_FORMAT_VERSION = 1
_PANELS_ACROSS = 3


class Sweep:
    """`points` has a dict for each workload and machine.

    Its keys are model, those of the grid, cycles, origin, launches, saved, measured_cycles, refusal and layers. `saved`
    is the share of cycles gone since the grid's first machine that runs the model under the same options.
    """

    def __init__(
        self,
        target: Mapping[str, Any],
        options: Mapping[str, Any],
        varied: Sequence[str],
        varied_options: Sequence[str],
        outcomes: Sequence[tuple[str, Mapping[str, Any], Mapping[str, Any]]],
    ) -> None:
        self._target, self._options, self._varied_options = target, options, varied_options
        self._parameters = [name for name in varied if name not in varied_options]
        self.points: list[dict[str, Any]] = []
        firsts: dict[tuple[str, str], int] = {}
        for model, values, outcome in outcomes:
            layers = outcome.get("layers")
            cycles = sum(each["cycles"] for each in layers or ()) or None
            launches = sum(each["launches"] for each in layers or ()) or None
            origin = saved = None
            if cycles:
                first = firsts.setdefault((model, _label(values, varied_options)), cycles)
                origin, saved = "model", round(1 - cycles / first, 4)
            found = {
                "cycles": cycles,
                "origin": origin,
                "launches": launches,
                "saved": saved,
                "measured_cycles": outcome.get("measured"),
            }
            self.points.append({"model": model, **values, **found, "refusal": outcome.get("refusal"), "layers": layers})

    def to_json(self) -> str:
        document = {"target": self._target, "options": self._options, "points": self.points}
        return json.dumps({"format_version": _FORMAT_VERSION, **document}, indent=2, ensure_ascii=False) + "\n"

    def to_csv(self) -> str:
        text, columns = io.StringIO(), [key for key in self.points[0] if key != "layers"]
        rows = [columns, *([point[key] for key in columns] for point in self.points)]
        csv.writer(text, lineterminator="\n").writerows([map(_as_cell, row) for row in rows])
        return text.getvalue()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes sweep.csv, sweep.json and sweep.png."""
        table, document, picture = map(Path, ("sweep.csv", "sweep.json", "sweep.png"))
        files = {table: self.to_csv().encode(), document: self.to_json().encode(), picture: self._picture("png")}
        is_ours = has_keys(folder / document, "format_version", "points") and (folder / picture).exists()
        write_files(folder, files, picture if is_ours else None)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """A panel for each model, a group of bars for each machine, and a colour for each choice of options."""
        write_file(path, self._picture(Path(path).suffix[1:] or "png"))

    def _picture(self, file_format: str) -> bytes:
        # matplotlib is slow to import, and only this needs it.
        import matplotlib
        from matplotlib.figure import Figure

        models = list(dict.fromkeys(point["model"] for point in self.points))
        machines, series = (self._labels(names) for names in (self._parameters, self._varied_options))
        across, width = min(len(models), _PANELS_ACROSS), 0.8 / len(series)
        down = -(-len(models) // across)
        with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
            panel = min(max(3.5, 0.5 * len(machines) * len(series)), 20)
            figure = Figure((panel * across, 3.2 * down + 0.4), layout="constrained")
            for number, model in enumerate(models, 1):
                axes = figure.add_subplot(down, across, number, title=model, ylabel="cycles (model)")
                for point in (each for each in self.points if each["model"] == model):
                    which = series.index(_label(point, self._varied_options))
                    x = machines.index(_label(point, self._parameters)) + (which + 0.5) * width - 0.4
                    bar = axes.bar(x, point["cycles"] or 0, width, color=f"C{which}", label=series[which])
                    axes.bar_label(bar, [f"{point['cycles']:,}" if point["cycles"] else "refused"], fontsize=8)
                axes.set_xticks(range(len(machines)), [each.replace(", ", "\n") for each in machines])
                axes.margins(y=0.1)
                axes.spines[["top", "right"]].set_visible(False)
            if self._varied_options:
                handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
                figure.legend(handles.values(), handles, loc="outside upper center", ncols=4, frameon=False)
            figure.savefig(picture := io.BytesIO(), format=file_format, dpi=130)
        return picture.getvalue()

    def _labels(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(_label(point, names) for point in self.points))

    def __rich__(self) -> Group:
        """A row for each model and machine, with the choices of options side by side."""
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        refusals = []
        for point in self.points:
            machine = {name: _shown(point[name]) for name in self._parameters}
            row = rows.setdefault((point["model"], str(machine)), {"model": point["model"], **machine})
            series = "/".join(_shown(point[name]) for name in self._varied_options)
            row[series or "cycles"] = point["cycles"] or "refused"
            row[f"{series} saves".strip()] = f"{point['saved']:.1%}" if point["saved"] else ""
            if any(each["measured_cycles"] for each in self.points):
                row["on RTL"] = row.get("on RTL") or point["measured_cycles"] or ""
            if point["refusal"]:
                where = _label(point, [*self._parameters, *self._varied_options])
                refusals.append(Text(f"{point['model']}{' at ' if where else ''}{where}: {point['refusal']}"))
        return Group(rich_table("Cycles, by the timing model", list(rows.values())), *refusals)

    def __str__(self) -> str:
        return as_text(self)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _label(values: Mapping[str, Any], names: Sequence[str]) -> str:
    return ", ".join(f"{name}={_shown(values[name])}" for name in names)


def _as_cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if value is None:
        return ""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else _shown(value)
