"""Draws the chart in docs/performance.md from its tables: `python -m tests.benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
# For each row of the chart, the job and the title of each of its panels.
PANELS = [
    {
        "batches": "reading batches",
        "records": "reading records",
        "writing": "building and writing records",
    },
    {
        "write": "writing ready instances",
        "write_batch": "writing a Batch",
        "write_arrow": "writing an Arrow table",
    },
]
TICKS = [1, 10, 100]


def ratios_of(job, page):
    """Workload -> the "times faster" row of the job's table."""
    table = re.search(rf"^\| \*\*{job}\*\*.*\n(\|.*\n)+", page, re.MULTILINE)[0].splitlines()
    header, *_, last = ([cell.strip(" *") for cell in row.split("|")[2:-1]] for row in table)
    return {name: cell.removesuffix("x") for name, cell in zip(header, last, strict=True)}


def draw_panel(axes, title, ratios):
    # On a log scale a bar starts at 1, which is a tie.
    widths = [float(ratio) - 1 for ratio in ratios.values()]
    axes.barh(list(ratios), widths, left=1, height=0.7, color="#2b6cb0")
    for row, ratio in enumerate(ratios.values()):
        axes.text(1.12 * max(float(ratio), 1), row, f"{ratio}x", va="center", fontsize="small")
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.7, 300), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_title(title, fontsize="medium", loc="left")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def main():
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    figure = Figure(figsize=(9.5, 5.6), layout="constrained")
    for row, panels in zip(figure.subplots(len(PANELS), 3), PANELS, strict=True):
        for axes, (job, title) in zip(row, panels.items(), strict=True):
            draw_panel(axes, title, ratios_of(job, page))
    figure.supxlabel("times faster than the fastest peer (log scale)", fontsize="medium")
    figure.savefig(DOCS / "images/performance.png", dpi=110)


if __name__ == "__main__":
    main()
