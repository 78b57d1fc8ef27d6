"""The measures, and the docs' agreement with the results."""

import numpy as np
import pytest

from benchmarks import store
from benchmarks.report import pages
from benchmarks.report.cells import Cell, best, origin, worst_dip
from benchmarks.report.markdown import spread

RESULTS = store.read(store.RESULTS)


def result(scores, seed=0, date="1", code="a", costs=None):
    steps = [10 * i for i in range(len(scores))]
    curves = {"steps": steps, "scores": scores, "seconds": [step / 5 for step in steps], "costs": costs}
    stamp = {"hash": code, "date": date, "commit": code, "versions": {"sb3-naf": date}}
    return {"seed": seed, "budget": steps[-1], "threshold": 5, **curves, **stamp}


def test_the_docs_show_the_results():
    texts, figures = pages.outdated(RESULTS)
    assert not [*texts, *figures], "Run `make report`."


def test_a_changed_result_outdates_its_pages_and_figures():
    key = "Pendulum", "NAF", None, 19
    texts, figures = pages.outdated(RESULTS | {key: RESULTS[key] | {"scores": [-999] * len(RESULTS[key]["scores"])}})
    assert "benchmarks.md" in {path.name for path in texts}
    assert {path.name for path in figures} == {"headline.png", "classic.png"}


@pytest.mark.parametrize("name", ["headline", "from_logs", "study/agent", "study/toy_paths"])
def test_each_kind_of_figure_draws_curves(name):
    draw, shown = pages.drawings(RESULTS)[store.RESULTS / f"{name}.png"]
    assert all(axis.lines for axis in draw(shown).axes)


def test_a_threshold_counts_once_it_is_held_for_three_evaluations():
    cell = Cell([result([0, 9, 9, 0, 5, 6, 7, 0]), result([0, 9, 0, 9, 0, 0, 9, 9], seed=1)])
    assert cell.held() == [40, np.inf] and cell.held("seconds") == [8, np.inf]
    assert best({"early": Cell([result([5, 5, 5, 0])]), "high": Cell([result([0, 9, 9, 9])])}) == "early"


def test_a_threshold_is_kept_only_if_no_later_score_falls_below_it():
    curves = [0, 5, 6, 7, 0], [9, 0, 5, 5, 5], [0, 0, 0, 9, 9]
    assert [Cell([result(scores)]).n_kept() for scores in curves] == [0, 1, 0]


def test_a_seed_that_never_held_its_threshold_gives_the_least_that_it_could_have_spent():
    curves = [5, 5, 5, 0, 0], [9, 0, 0, 9, 9], [9, 9, 0, 9, 0]
    assert Cell([result(scores, seed) for seed, scores in enumerate(curves)]).soonest("steps") == [0, 30, 40]


def test_the_lowest_late_score_is_of_any_seed():
    cell = Cell([result([0, 7, 9]), result([1, 8, 6], seed=1)])
    assert [cell.lowest_from(step) for step in (0, 10, 30)] == [0, 6, None]


def test_a_cell_never_mixes_two_learners_or_two_lengths():
    cell = Cell([result([1, 1]), result([0, 2, 9], 1, "2", "b"), result([0, 3], 2, "3", "b")])
    assert cell.final == [2, 3] and cell.at(20) == [] and origin(cell.runs) == "2 to 3 `b`"


def test_a_cost_is_set_against_the_old_controllers_on_the_same_machine_and_steps():
    old = Cell([result([0, 0, 0], seed, costs=[0, cost, 99]) for seed, cost in [(1, 4), (0, 10)]])
    assert Cell([result([0, 0], seed, costs=[0, 20]) for seed in range(3)]).cost_over(old) == [2, 5]


@pytest.mark.parametrize(
    ("scores", "dip"), [([0, 100, 50, 300], 0.25), ([0, 50, 100], 0), ([-99, -500, 0], 1), ([-200, -300], 1)]
)
def test_a_dip_is_a_share_of_the_gain_so_far(scores, dip):
    assert worst_dip(scores, random_score=-100) == dip


def test_a_spread_has_the_average_and_both_ends():
    assert spread([1, 2, 6]) == "3 (1 to 6)" and spread([-0.2, 0.1], 0) == "0"
    assert spread([100, 2000, np.inf], average=np.median) == "2,000 (100 to never)"
