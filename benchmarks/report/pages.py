"""Puts the tables between their markers in the docs, and the figures in their files."""

import hashlib
import json
import re

from benchmarks import plan
from benchmarks.report import figures, study, tables, timing
from benchmarks.report.cells import cells_of
from benchmarks.report.markdown import paragraphs
from benchmarks.store import RESULTS, ROOT
from benchmarks.study.experiments import EXPERIMENTS

PAGES = ("README.md", "docs/benchmarks.md", "docs/study.md", "docs/zoo.md")
BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.S)
MACHINES, HEADLINE = ("accelerators", "plants"), ("BeamSteering", "FODO", "Pendulum")
COMPARISONS = [name for name in EXPERIMENTS if name not in ("tuning", "references")]


def blocks(results):
    cells = cells_of(results)
    found = {name: study.experiment(cells, name) for name in EXPERIMENTS}
    return {
        "headline": tables.headline(cells),
        **{kind: tables.tables(cells, [kind]) for kind in (*MACHINES, "classic", "discrete")},
        "cpu": tables.cpu_race(cells),
        "locomotion": tables.tables(cells, ["locomotion"], steps=(25_000, 50_000, 100_000, 300_000)),
        "machines' logs": tables.tables(cells, MACHINES, with_log=True, steps=(0, 25, 100, 300, 1000)),
        "logs": tables.tables(cells, ["logs"], with_log=True, steps=(0, 2000, 20_000)),
        "checks": tables.tables(cells, ["checks"], with_log=True, steps=(0, 1000, 5000, 20_000)),
        "faults": tables.tables(cells, ["faults"]),
        "limits": tables.tables(cells, ["limits"], with_log=True, steps=(0, 300, 1000)),
        "units": tables.units(cells),
        **{part: timing.measured(cells, part, show) for part, show in timing.SHOWN.items()},
        "study-tuning": study.ranking(found["tuning"]),
        **{f"study-{name}": study.final_scores(found[name], 2 * (name == "toy")) for name in COMPARISONS},
        "study-across": study.normalised_scores(found["classic"] | found["corrupted"], found["references"]),
    }


def text(results):
    """The tables that have a result, for a terminal."""
    return paragraphs(f"## {name}\n\n{block}" for name, block in blocks(results).items() if "| ---" in block)


def drawings(results):
    """For each figure's path: the function that draws it, and the cells that it shows."""
    cells = cells_of(results)

    def of(names):
        return {name: cells[name] for name in names if name in cells}

    def of_kind(*kinds):
        return of(task.name for task in plan.of_kind(tables.TASKS, *kinds))

    wanted = {
        "headline": (figures.learning_curves, of(HEADLINE)),
        "machines": (figures.learning_curves, of_kind(*MACHINES)),
        "classic": (figures.learning_curves, of_kind("classic", "locomotion")),
        "from_logs": (figures.from_logs, of_kind("logs")),
        **{f"study/{name}": (study.curves, study.experiment(cells, name)) for name in ("corrupted", "agent")},
        "study/toy_paths": (study.paths, study.experiment(cells, "toy")),
    }
    return {RESULTS / f"{name}.png": pair for name, pair in wanted.items() if pair[1]}


def digest(shown):
    """Kept in a figure's file, since its pixels differ between versions of Matplotlib."""
    runs = sorted(json.dumps(run) for cells in shown.values() for cell in cells.values() for run in cell.runs)
    return hashlib.sha256("".join(runs).encode()).hexdigest()


def outdated(results):
    """The pages that differ from the results, with their right text, and the figures, with how to draw them."""
    generated, pages = blocks(results), {}
    for path in (ROOT / page for page in PAGES):
        before = path.read_text()
        after = BLOCK.sub(lambda match: f"{match[1]}{generated[match[2]]}\n{match[3]}", before)
        pages |= {path: after} if after != before else {}
    pictures = {
        path: (draw, shown)
        for path, (draw, shown) in drawings(results).items()
        if not path.exists() or digest(shown).encode() not in path.read_bytes()
    }
    return pages, pictures


def write(results):
    pages, pictures = outdated(results)
    for path, page in pages.items():
        path.write_text(page)
    for path, (draw, shown) in pictures.items():
        draw(shown).savefig(path, dpi=90, metadata={"Description": digest(shown)})
