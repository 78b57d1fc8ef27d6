"""The tables of speed and memory."""

from benchmarks.report.cells import origin
from benchmarks.report.markdown import number, paragraphs, table

WIDTHS = ("64", "256")


def measured(cells, part, show):
    """``show`` makes text of a part's figures."""
    runs = [cell.runs[0] for cell in cells.get(part, {}).values()]
    return paragraphs(
        f"{show(run['figures'])}\n\nMeasured on {run['method'].upper()} at {origin([run])}." for run in runs
    )


def race(figures):
    def ratio(entry):
        missed = "**" * bool(entry["target"] and entry["measured"] < entry["target"])
        return f"{missed}{entry['measured']:.2f}{missed}" + (f" (aim {entry['target']})" if entry["target"] else "")

    def rows(heading, field, show):
        names = sorted(figures[WIDTHS[0]][field])
        return table(
            [{heading: name} | {f"Width {w}": show(figures[w][field][name]) for w in WIDTHS} for name in names]
        )

    return paragraphs(
        [rows("Times as fast", "ratios", ratio), rows("Milliseconds a step", "ms per step", "{:.2f}".format)]
    )


def latency(figures):
    return table(
        [
            {"`predict` on one observation": name, "Median, µs": us["median"], "99th percentile, µs": us["p99"]}
            for name, us in figures.items()
        ]
    )


def scaling(figures):
    return table([{"A step of NAF with": name, "Milliseconds": number(ms, 1)} for name, ms in figures.items()])


def loading(figures):
    def cost(row, who=""):
        return f"{row[who + 'seconds']:.2f} s, {row[who + 'peak_mb']:,} MB" if who + "seconds" in row else "Not run"

    return table(
        [
            {
                "Transitions": f"{row['transitions']:,} of {row['observations']}",
                "Written by": row["written_by"],
                "Ours": cost(row),
                "imitation's loader": cost(row, "imitation_"),
            }
            for row in figures
        ]
    )


def image_memory(figures):
    return (
        "With {transitions:,} transitions, which are {data GB} GB, the whole process peaks at {peak GB} GB.".format_map(
            figures
        )
    )


SHOWN = {
    "steps": race,
    "discrete_steps": race,
    "latency": latency,
    "scaling": scaling,
    "loading": loading,
    "image_memory": image_memory,
}
