"""The tasks are what the docs say that they are."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import dlsim

from benchmarks import plan
from benchmarks.harness import play
from benchmarks.tasks import fermi, fodo, load_tasks, tclab
from benchmarks.tasks.held_out import HELD_OUT
from benchmarks.tasks.scripted import Scripted
from sb3_naf import record_demonstrations

TASKS = load_tasks()
KINDS = ("accelerators", "plants", "classic", "locomotion")
MACHINES = [task.name for task in plan.of_kind(TASKS, "accelerators", "plants") if not task.needs]
RIDGE = np.array([[4.0, 0, -2, 0, 0.2], [0, 3, 0, -2, -0.3]])
HEATERS = np.log([5e-3, 2.5e-3, 6e-3, 2e-3, 15])


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """The tasks with public data, from files of the same form whose true machines are known."""
    folder, rng = tmp_path_factory.mktemp("public"), np.random.default_rng(0)
    names = [f"{name}_{i}" for name in ("obs", "action", "next_obs") for i in range(4)]
    for run in fermi.RUNS:
        mirrors = rng.uniform(0.2, 0.8, (200, 4))
        rows = np.c_[mirrors, 0 * mirrors, mirrors, fermi.intensity(RIDGE, mirrors) - 1, np.ones(200)]
        np.savetxt(
            folder / f"fermi_{run}.csv",
            rows,
            delimiter=",",
            header=",".join([*names, "reward", "terminated"]),
            comments="",
        )
    for name in tclab.FILES:
        heating = rng.uniform(0, 100, (10, 2)).repeat(10, axis=0)
        rows = np.c_[5 * np.arange(100), heating, 20 + dlsim(tclab.system(HEATERS, 5), heating)[1]]
        np.savetxt(folder / name, rows, delimiter=",", header="time")
    return folder


def test_a_third_of_the_tasks_is_held_out_and_some_of_every_kind():
    tasks = plan.of_kind(TASKS, *KINDS)
    assert len({task.name.split("-")[0] for task in tasks}) // 3 == len(HELD_OUT)
    assert {TASKS[name].kind for name in HELD_OUT} == set(KINDS)


@pytest.mark.parametrize(
    "name", [task.name for task in plan.of_kind(TASKS, *KINDS) if task.reward_fn and not task.needs]
)
def test_reward_fn_gives_the_environments_rewards(name):
    env = TASKS[name].env()
    env.action_space.seed(0)
    log = record_demonstrations(lambda _: env.action_space.sample(), env, 1, seed=0)
    rewards = TASKS[name].reward_fn(log.observations, log.actions, log.next_observations, log.terminated)
    assert rewards == pytest.approx(log.rewards, abs=1e-4, rel=1e-5)


@pytest.mark.parametrize("name", [*MACHINES, "FERMI-a", "TCLab"])
def test_the_threshold_lies_between_the_old_controller_and_the_tuned_one(name, made_up):
    task = replace(load_tasks(made_up)[name], n_episodes=5)
    assert task.score(task.old()) < task.threshold() <= task.score(task.tuned())


def test_twins_recover_the_machines_behind_their_logs(made_up):
    peak, fit = fermi.twin(made_up, "a")
    mirrors = np.random.default_rng(1).uniform(0.2, 0.8, (50, 4))
    assert fermi.intensity(peak, mirrors) == pytest.approx(fermi.intensity(RIDGE, mirrors), abs=0.01) and fit > 0.99
    assert tclab.twin(made_up)[0] == pytest.approx(HEATERS, abs=0.01)


def test_the_fodo_lines_matrices_give_the_orbit_that_cheetah_tracks():
    env = TASKS["FODO"].env(3).unwrapped
    env.reset(seed=0)
    orbit = env.step(np.linspace(-200, 200, fodo.N))[0]
    assert orbit == pytest.approx(fodo.track(env.strengths, env.kicks, env.offsets)[0], abs=4 * fodo.MONITOR_NOISE)
    assert np.abs(orbit).max() > 50 * fodo.MONITOR_NOISE


@pytest.mark.parametrize("name", ["TwoMasses", "Motor"])
def test_the_three_kinds_of_log(name):
    task = TASKS[name]
    logs = {kind: task.log(kind) for kind in task.logs}
    set_points = {kind: len(np.unique(log.observations[:, -1].round(4))) for kind, log in logs.items()}
    assert set_points["three set points"] == 3 and set_points["noisy"] > 10
    old = task.old()
    follows = {
        kind: np.allclose([old.reset(), *map(old, log.observations[:9])][1:], log.actions[:9])
        for kind, log in logs.items()
    }
    assert follows == {"noisy": False, "deterministic": True, "three set points": False}
    assert np.array_equal(task.log("noisy").states, logs["noisy"].states)


def test_copies_that_have_ended_earn_nothing_more(made_up):
    task = load_tasks(made_up)["FERMI-a"]
    tuned, env = task.tuned(), task.env()

    def leaves_the_ridge(mirrors):
        return np.where(fermi.intensity(env.unwrapped.peak, mirrors)[:, None] > fermi.TUNED, 1, tuned.law(mirrors))

    stays, leaves = (
        play(policy, lambda _: env, 20) for policy in (tuned, Scripted(env.action_space, leaves_the_ridge))
    )
    moved = stays.lengths > 1
    assert len(set(stays.lengths)) > 2 and stays.returns[moved] == pytest.approx(leaves.returns[moved])


def test_a_policys_state_is_carried_through_an_episode():
    task = replace(TASKS["Tank"], n_episodes=5)
    forgetful = task.old()
    forgetful.integral_gain = 0
    assert abs(task.score(task.old()) - task.score(forgetful)) > 20
