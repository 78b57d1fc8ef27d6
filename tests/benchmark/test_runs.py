"""The command makes, keeps and resumes its runs, and every method in this environment works."""

import subprocess
import sys
from argparse import Namespace
from configparser import ConfigParser
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import plan, store, timing, worker
from benchmarks.__main__ import main
from benchmarks.methods import LEARNING_CODE, METHODS, PACKAGE
from benchmarks.report import timing as shown
from benchmarks.report.markdown import number
from benchmarks.runs import Run, measure
from benchmarks.study import data
from benchmarks.study.experiments import EXPERIMENTS, Study
from benchmarks.tasks import load_tasks

TASKS = load_tasks()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


def quick(folder, *arguments):
    return main(["run", "--quick", "--results", str(folder), *map(str, arguments)])


def test_a_run_is_stamped_reported_and_not_made_twice(tmp_path, capsys):
    arguments = (
        "--tasks",
        "FODO",
        "--methods",
        "NAF",
        "SAC",
        "Old controller",
        "Mean cloning",
        "--logs",
        "none",
        "noisy",
    )
    assert quick(tmp_path, *arguments) == 0
    results = store.read(tmp_path)
    ours = results["FODO", "NAF", "noisy", 0]
    assert len(results) == 5 and ours["steps"] == [0, 10, 12] and ours["transitions"] == 240
    assert ours["commit"] == store.commit() and "torch" in ours["versions"]
    assert quick(tmp_path, *arguments) == 0 and store.read(tmp_path) == results
    main(["report", "--results", str(tmp_path)])
    assert "| SAC | 1 | 12 | never |" in capsys.readouterr().out


def test_changed_code_reruns_ours_and_keeps_the_peers(tmp_path):
    def work(name, code):
        (tmp_path / name).write_text(code)
        methods = replace(METHODS["NAF"], source=(tmp_path / name,)), METHODS["SVD"]
        worker.work([plan.shrunk(Run(TASKS["FODO"], method, 0, 5)) for method in methods], tmp_path)
        return [store.read(tmp_path)["FODO", method.name, None, 0] for method in methods]

    first = work("a.py", "rate = 1")
    assert work("b.py", '"""Reworded."""\nrate = 1  # per step') == first
    ours, peer = work("c.py", "rate = 2")
    assert peer == first[1] and ours["hash"] != first[0]["hash"]
    assert PACKAGE / "naf/naf.py" in LEARNING_CODE and METHODS["NAF"].source == LEARNING_CODE


def test_a_longer_budget_runs_again_and_a_shorter_one_does_not(tmp_path):
    for asked, kept in [(20, 20), (10, 20), (30, 30)]:
        worker.work([Run(TASKS["FODO"], METHODS["SVD"], 0, asked)], tmp_path)
        assert [result["budget"] for result in store.read(tmp_path).values()] == [kept]
    store.collect(tmp_path, [])
    assert (tmp_path / "accelerators.jsonl").read_text().count("\n") == 1


def test_only_a_failure_sets_the_exit_status(tmp_path, capsys, monkeypatch):
    assert quick(tmp_path, "--tasks", "TCLab", "--methods", "NAF") == 0
    assert "TCLab is skipped: give --public a folder with tclab_steps.txt" in capsys.readouterr().out
    monkeypatch.setitem(METHODS, "Old controller", replace(METHODS["Old controller"], settings={"which": "none"}))
    assert quick(tmp_path, "--tasks", "FODO", "--methods", "Old controller", "SVD") == "1 runs failed."
    assert list(store.read(tmp_path)) == [("FODO", "SVD", None, 0)]
    with pytest.raises(SystemExit, match=r"there is no Tnak\. Choose from: .*Tank"):
        quick(tmp_path, "--tasks", "Tnak")


def test_svd_pays_for_its_probes_and_then_corrects():
    result = measure(Run(TASKS["FODO"], METHODS["SVD"], 0, 50))
    assert result["scores"][0] < -500 and result["scores"][1] > result["threshold"]
    assert result["costs"][1] > 5 * (result["costs"][3] - result["costs"][2])


def test_bayesian_optimisation_counts_each_probe_and_keeps_its_best():
    result = measure(Run(TASKS["Focusing"], METHODS["Bayesian optimisation"], 0, 7))
    assert result["steps"] == [0, 7] and result["scores"][-1] > -result["costs"][-1] / 7


def test_a_peers_schedule_is_not_spent_by_each_call_of_learn():
    task, method = TASKS["LunarLanderContinuous"], METHODS["SAC, short warm-up"]
    learner = method.build(task, task.env(), 0, None, **method.resolved(task))
    learner.learn(102)
    assert learner.model.actor.optimizer.param_groups[0]["lr"] == pytest.approx(7.3e-4, rel=0.01)


@pytest.mark.parametrize(
    ("task", "method", "log"),
    [
        ("Tank", "CrossQ", None),
        ("Hopper", "Published NAF", None),
        ("Swing-up", "Small SAC", "clean"),
        ("Swing-up", "Random policy", None),
    ],
)
def test_other_methods_run(task, method, log):
    assert np.isfinite(measure(plan.shrunk(Run(TASKS[task], METHODS[method].on(log), 0, 5)))["scores"]).all()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_of_the_study_runs(name, cache):
    runs = getattr(Study(cache, quick=True), name)()
    if message := worker.obstacle(runs[0], None):
        pytest.skip(message)
    for run in runs[:2]:
        assert np.isfinite(measure(plan.shrunk(run))["scores"]).all()


def test_a_users_recordings_replace_the_scripted_drivers(cache, tmp_path):
    sets = {tmp_path / str(seed): data.collect(data.DRIVING, lambda states: [3], 20, seed) for seed in range(2)}
    for path, demos in sets.items():
        demos.save(path)
    assert quick(tmp_path, "--plan", "study", "--kinds", "study-drivers", "--methods", "BC", "--recordings", *sets) == 0
    (result,) = store.read(tmp_path).values()
    assert result["transitions"] == len(sets[tmp_path / "0"]) and len(result["Bellman errors"]) == 2


def test_corruption_replaces_the_stated_share_by_the_worst_action(cache):
    demos = data.Dataset("CartPole-v1", "agent", 3000, worst=0.3).load(cache / "quick", scale=0.01)
    policy = data.agent(cache / "quick", "CartPole-v1").policy
    taken, other = (policy.q_value(demos.observations, actions) for actions in (demos.actions, 1 - demos.actions))
    assert np.mean(taken < other) == pytest.approx(0.3, abs=0.03)


def test_the_interfaces_are_timed_and_shown():
    rows = timing.PARTS["interfaces"](Namespace(quick=True))
    assert len({row["call"] for row in rows}) == len(rows) > 20
    assert shown.interfaces(rows).count("\n") == len(rows) + 1


def test_the_zoos_search_is_set_beside_the_defaults():
    (row,) = timing.PARTS["zoo_search"](Namespace(quick=True))
    assert "learning_rate" in row["found"] and len(row["again"]) == (row["best"] > row["defaults"][0])
    assert f"| Pendulum-v1 | 3 | 1 | {number(row['defaults'][0])} |" in shown.zoo_search([row])


def test_the_command_starts_in_a_peers_environment_which_has_only_the_benchmarks_extra():
    setup = ConfigParser()
    setup.read(store.ROOT / "setup.cfg")

    def modules(*extras):
        lines = " ".join(setup["options.extras_require"][extra] for extra in extras).split()
        return {line.partition(">")[0].replace("-", "_") for line in lines}

    absent = modules("driving", "export", "gest", "imitation", "minari") - modules("benchmarks")
    code = f"import sys; sys.modules.update(dict.fromkeys({sorted(absent)})); import benchmarks.__main__"
    assert subprocess.run([sys.executable, "-c", code], cwd=store.ROOT).returncode == 0
