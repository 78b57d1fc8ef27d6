"""The tables of speed, of memory, of `assess` and of searches."""

from benchmarks.report.cells import origin
from benchmarks.report.markdown import number, paragraphs, spread, table
from benchmarks.tasks.held_out import HELD_OUT

WIDTHS = ("64", "256")
#: As a share of the log's return.
CLEAR_GAIN = 0.2


def measured(cells, part, show):
    """``show`` makes text of a part's figures."""
    runs = [cell.runs[0] for cell in cells.get(part, {}).values()]
    return paragraphs(
        f"{show(run['figures'])}\n\nMeasured on {run['method'].upper()} at {origin([run])}." for run in runs
    )


def race(figures):
    def rows(heading, field, show):
        names = sorted(figures[WIDTHS[0]][field])
        return table(
            [{heading: name} | {f"Width {w}": show(figures[w][field][name]) for w in WIDTHS} for name in names]
        )

    return paragraphs(
        [
            rows("Times as fast", "ratios", lambda entry: f"{entry['measured']:.2f}"),
            rows("Milliseconds a step", "ms per step", "{:.2f}".format),
        ]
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


def interfaces(rows):
    def duration(seconds):
        size, unit = next((size, unit) for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= size)
        return f"{seconds / size:.3g} {unit}"

    return table(
        [
            {
                "Call": row["call"],
                "NAF": duration(row["seconds"]),
                "Beside": f"{row['beside']}: {duration(row['its seconds'])}",
                "Times as fast": f"{row['its seconds'] / row['seconds']:.2f}",
            }
            for row in rows
        ]
    )


def threads(ratios):
    return table([{"Call": name, "Default threads' time over one thread's": f"{x:.2f}"} for name, x in ratios.items()])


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


def honesty(pairs):
    def row(name, pairs):
        worse = [pair for pair in pairs if pair["true"] < pair["logged"]]
        clear = [pair for pair in pairs if pair["true"] - pair["logged"] > CLEAR_GAIN * abs(pair["logged"])]
        estimated = [pair for pair in pairs if pair["estimated"]]
        n_covered = sum(pair["estimated"][0] <= pair["true"] <= pair["estimated"][1] for pair in estimated)
        return {
            "Task": name,
            "Pairs": len(pairs),
            "Worse, but called better": f"{sum(pair['verdict'] == 'better' for pair in worse)} of {len(worse)}",
            "Intervals that hold the truth": f"{n_covered} of {len(estimated)}",
            "Clear gains called better": f"{sum(pair['verdict'] == 'better' for pair in clear)} of {len(clear)}",
        }

    names = dict.fromkeys(pair["task"] for pair in pairs)
    rows = [row(name + " (held out)" * (name in HELD_OUT), [p for p in pairs if p["task"] == name]) for name in names]
    return table([*rows, row("All", pairs)])


def zoo_search(rows):
    return table(
        [
            {
                "Environment": row["env"],
                "Steps": number(row["n_steps"]),
                "Trials": row["n_trials"],
                "Defaults": spread(row["defaults"]),
                "Best trial": number(row["best"]),
                "Its settings again": spread(row["again"]),
            }
            for row in rows
        ]
    )


SHOWN = {
    "zoo_search": zoo_search,
    "honesty": honesty,
    "discrete_honesty": honesty,
    "steps": race,
    "discrete_steps": race,
    "latency": latency,
    "scaling": scaling,
    "interfaces": interfaces,
    "threads": threads,
    "loading": loading,
    "image_memory": image_memory,
}
