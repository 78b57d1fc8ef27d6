"""The quick mode of each experiment, so that the commands behind the published figures keep running."""

import json

import numpy as np
import pytest

from benchmarks.from_logs.__main__ import main as from_logs
from benchmarks.from_logs.report import worst_dip
from benchmarks.plots import interquartile_mean, spread

pytest.importorskip("highway_env")

from benchmarks.from_scratch.__main__ import main as from_scratch
from benchmarks.from_scratch.report import curves_of, soonest
from benchmarks.from_scratch.tasks import TASKS
from benchmarks.study import data
from benchmarks.study.__main__ import main as study
from benchmarks.study.experiments import EXPERIMENTS
from benchmarks.study.report import normalised_scores


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


def quick(cache, folder, *arguments):
    study([*arguments, "--quick", "--workers", "0", "--cache", str(cache), "--results", str(folder)])


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_writes_its_results_and_resumes(name, cache, tmp_path, capsys):
    quick(cache, tmp_path, name)
    path = tmp_path / f"{name}.json"
    results = json.loads(path.read_text())
    assert {run["label"] for run in results["runs"].values()} == {run.label for run in EXPERIMENTS[name]()}
    assert "torch" in results["versions"] and (name == "tuning" or (tmp_path / f"{name}.png").exists())

    lost, _ = results["runs"].popitem()
    path.write_text(json.dumps(results))
    capsys.readouterr()
    quick(cache, tmp_path, name)
    assert f"1 of 1: {lost}" in capsys.readouterr().out


def test_a_users_recordings_replace_the_scripted_drivers(cache, tmp_path):
    sets = [data.collect(data.DRIVING, lambda states: [3], 20, seed) for seed in range(2)]
    for name, demos in zip("ab", sets, strict=True):
        demos.save(tmp_path / name)
    quick(cache, tmp_path, "drivers", "--recordings", str(tmp_path / "a"), str(tmp_path / "b"))
    runs = json.loads((tmp_path / "drivers.json").read_text())["runs"].values()
    assert {run["transitions"] for run in runs} == {len(sets[0])}


def test_corruption_replaces_the_stated_share_by_the_worst_action(cache, tmp_path):
    data.train_agent(tmp_path, "CartPole-v1", scale=0.01)
    dataset = data.Dataset("CartPole-v1", "agent", 3000, worst=0.3)
    dataset.make(tmp_path)
    demos, policy = dataset.load(tmp_path), data.QLearning.load(data.agent_path(tmp_path, "CartPole-v1")).policy
    taken, other = (policy.q_value(demos.observations, actions) for actions in (demos.actions, 1 - demos.actions))
    assert np.mean(taken < other) == pytest.approx(0.3, abs=0.03)


def test_normalised_scores_weigh_tasks_equally():
    def run(task, value):
        return {"label": "NAC", "condition": task, "data": {"env_id": task, "worst": 0.3}, "offline returns": [value]}

    references = {"a": {"random": -10, "agent": 10}, "b": {"random": 0, "agent": 100}}
    assert "| 30% | 0.70 |" in normalised_scores([run("a", 0), run("a", 0), run("b", 90)], references)
    assert spread([1, 2, 6]) == "3 (1 to 6)" and spread([-0.2, 0.1]) == "0"


@pytest.mark.parametrize(
    ("returns", "dip"), [([0, 100, 50, 300], 0.25), ([0, 50, 100], 0), ([-99, -500, 0], 1), ([-200, -300], 1)]
)
def test_a_dip_is_a_share_of_the_gain_so_far(returns, dip):
    assert worst_dip(returns, random_return=-100) == dip


def test_the_log_benchmark_writes_its_results_and_figure(tmp_path):
    from_logs(["--quick", "--workers", "0", "--results", str(tmp_path), "--methods", "NAC", "SAC", "Mean cloning"])
    runs = json.loads((tmp_path / "from_logs.json").read_text())["runs"]
    assert len(runs["Pendulum, 50% random, SAC, seed 0"]["returns"]) == 3 and (tmp_path / "from_logs.png").exists()


@pytest.mark.parametrize("task", ["BeamSteering", "Hopper"])
def test_the_benchmark_from_scratch_writes_its_results_and_figures(task, tmp_path, capsys):
    from_scratch(["--quick", "--workers", "0", "--results", str(tmp_path), "--tasks", task, "--methods", "NAF", "SAC"])
    runs = json.loads((tmp_path / "from_scratch.json").read_text())["runs"]
    assert len(runs[f"{task}, NAF, seed 0"]["scores"]) == 21 and (tmp_path / "from_scratch_seconds.png").exists()
    warm_ups = {run["learning_starts"] for run in runs.values() if run["method"] == "SAC"}
    assert warm_ups == ({100, 10_000} if task == "Hopper" else {100}) and "| SAC |" in capsys.readouterr().out


def test_a_peer_gets_its_better_warm_up_and_pays_only_for_the_steps_that_update():
    def run(warm_up, solved_from):
        scores = [-1000] * solved_from + [-150] * (21 - solved_from)
        return {"short warm-up": warm_up == 100, "learning_starts": warm_up, "scores": scores}

    task = TASKS["Pendulum"]
    variants = curves_of(task, [run(100, 6), run(1000, 8)], milliseconds=[1, 10])
    costs = [soonest(task, variants, clock).cost(-200, clock) for clock in ("steps", "seconds")]
    assert costs == [1500, 11] and variants[0].cost(0, "steps") == np.inf


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([100, 1, 3, -50], 0) == 2
    assert interquartile_mean([0, 1, 7], 0) == pytest.approx((0 + 4 * 1 + 7) / 6)
