"""Draws the chart in docs/performance.md from its tables: `python -m tests.benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
# For each row of the chart: its ticks, and each panel's row in the page with its title.
PANELS = {
    (0.5, 1, 2, 4): {
        "reading, against JSON Lines": "reading records, against JSON Lines",
        "writing, against JSON Lines": "writing records, against JSON Lines",
        "batches, against Parquet": "reading batches, against Parquet",
    },
    (1, 10, 100, 300): {
        "reading records": "reading records, against TFRecord tools",
        "building and writing records": "writing records, against TFRecord tools",
        "reading batches, two threads": "reading batches, against TFRecord tools",
    },
}


def ratios_of(label, page):
    """Workload -> its cell in the row of that label."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, *rows = ([*map(str.strip, row.split("|")[1:-1])] for row in table.splitlines())
        for first, *cells in rows:
            if first == label:
                return {name: cell for name, cell in zip(header[1:], cells, strict=True) if cell}
    raise KeyError(label)


def draw_panel(axes, title, ratios, ticks):
    # On a log scale a bar starts at 1, which is a tie.
    widths = [float(ratio) - 1 for ratio in ratios.values()]
    colours = ["#2b6cb0" if width >= 0 else "#c05621" for width in widths]
    axes.barh(list(ratios), widths, left=1, height=0.7, color=colours)
    for row, ratio in enumerate(ratios.values()):
        place = max(float(ratio), 1), row
        axes.annotate(f"{ratio}x", place, (4, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(ticks[0], 0.7), ticks[-1]), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_title(title, fontsize="medium", loc="right")
    axes.set_xticks(ticks[:-1], map(str, ticks[:-1]))
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def main():
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    figure = Figure(figsize=(10.5, 5), layout="constrained")
    for row, (ticks, panels) in zip(figure.subplots(len(PANELS), 3), PANELS.items(), strict=True):
        for axes, (label, title) in zip(row, panels.items(), strict=True):
            draw_panel(axes, title, ratios_of(label, page), ticks)
    figure.supxlabel("our speed over theirs (log scale)", fontsize="medium")
    figure.savefig(DOCS / "images/performance.png", dpi=100)


if __name__ == "__main__":
    main()
