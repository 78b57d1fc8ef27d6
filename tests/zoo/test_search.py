import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_naf import NAF, record_demonstrations
from tests.toys import only

pytest.importorskip("rl_zoo3")
optuna = pytest.importorskip("optuna")

from sb3_naf.zoo import search  # noqa: E402
from sb3_naf.zoo.hooks import ALGORITHMS  # noqa: E402

STUDY = "--storage study.log --study-name mine"
SEARCH = f"--optimize --no-optim-plots --n-trials 2 --eval-episodes 1 --seed 0 {STUDY}"


def trials():
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    found = optuna.load_study(study_name="mine", storage=storage).trials
    assert all(trial.state.name == "COMPLETE" and np.isfinite(trial.value) for trial in found)
    return found


@pytest.mark.parametrize(("algo", "env"), [("naf", "ZooLine-v0"), ("nac", "CartPole-v1"), ("nac", "ZooLine-v0")])
def test_search_then_train_with_trial_zero(algo, env, train, load):
    Path("mine.yml").write_text("default: {learning_starts: 10, n_timesteps: 20}")
    assert train(f"-c mine.yml {SEARCH}", algo, env) is None
    first, second = trials()
    assert first.params != second.params
    idle = {"offline_steps", "demo_fraction"} | ({"exploration_final_eps"} if "Line" in env else set())
    assert first.params.keys() == search.SPACES[algo].keys() - idle
    model = load(train(f"-c mine.yml {STUDY} --trial-id 0", algo, env))
    assert (model.tau, model.gamma) == (first.params["tau"], 1 - first.params["one_minus_gamma"])
    assert model.policy.net_arch == [first.params["layer_width"]] * 2


@only(*ALGORITHMS.values())
def test_every_choice_and_both_ends_of_every_range_are_accepted(case):
    algorithm, env = case.algorithm, case.env()
    space = search.SPACES[algorithm.__name__.lower()]
    for index in range(max(map(len, space.values()))):
        parameters = {name: values[index % len(values)] for name, values in space.items()}
        assert algorithm("MlpPolicy", env, **search.convert(parameters)).tau == parameters["tau"]


@pytest.mark.parametrize("budget", [0, 10])
def test_search_with_demonstrations(budget, train, record):
    record("demos")
    fixed = "offline_steps:5 learning_starts:100 gamma:0.9 'policy_kwargs:dict(net_arch=[8])'"
    train(f"-n {budget} {SEARCH} --optimization-log-path best -params demonstrations:demos {fixed}")
    assert len(trials()) == 2
    for trial in trials():
        assert ("demo_fraction" in trial.params) == (budget > 0)
        model = NAF.load(f"best/trial_{trial.number}/best_model.zip")
        assert (model._n_updates, model.gamma, model.policy.net_arch) == (5, 0.9, [8])


def test_the_offline_phase_is_searched_only_with_demonstrations():
    assert "offline_steps" in search.fixed_parameters({}, [], offline_only=False)
    assert "offline_steps" not in search.fixed_parameters({"demonstrations": "demos"}, [], offline_only=False)


def test_the_kl_term_is_searched_where_it_exists():
    assert "kl_coef" not in search.fixed_parameters({}, [], offline_only=False)
    for settings in ({"importance_clip": None}, {"one_sided": False}):
        assert "kl_coef" in search.fixed_parameters(settings, [], offline_only=False)


def test_the_expectile_is_searched_where_it_counts():
    assert "expectile" in search.fixed_parameters({}, [], offline_only=True)
    assert "expectile" not in search.fixed_parameters({}, [], offline_only=False)
    for settings in ({"importance_clip": None}, {"one_sided": False}):
        assert "expectile" not in search.fixed_parameters(settings, [], offline_only=True)


@pytest.mark.parametrize(("algo", "more"), [("naf", "--env-kwargs continuous:True"), ("nac", "")])
def test_search_with_her_then_train_resume_and_enjoy(algo, more, train, enjoy):
    settings = "{replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: 'dict(copy_info_dict=True)'"
    Path("her.yml").write_text(f"default: {settings}, learning_starts: 10, n_timesteps: 20, buffer_size: 100}}")
    if algo == "nac":
        record_demonstrations(lambda obs: 0, "ZooBits-v0", 3).save("demos")
        more = "-params demonstrations:demos offline_steps:3"
    train(f"-c her.yml {SEARCH} {more}", algo, "ZooBits-v0")
    chosen = {name: trials()[1].params[name] for name in ("n_sampled_goal", "goal_selection_strategy")}
    first = train(f"-c her.yml {STUDY} --trial-id 1 --save-replay-buffer {more}", algo, "ZooBits-v0")
    second = train(f"-i {first}/ZooBits-v0.zip {more}", algo, "ZooBits-v0")
    saved, *_ = load_from_zip_file(second / "ZooBits-v0.zip")
    assert saved["replay_buffer_kwargs"] == {"copy_info_dict": True, **chosen}
    assert "Success rate" in enjoy(algo=algo, env="ZooBits-v0")


def test_two_workers_share_one_search():
    flags = f"train --algo naf --env Pendulum-v1 -n 20 --optimize --no-optim-plots --n-trials 2 {STUDY}"
    command = [sys.executable, "-c", "from sb3_naf.cli import main; main()", *flags.split(), "--eval-episodes", "1"]
    workers = [subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1"}) for _ in range(2)]
    try:
        assert [worker.wait(timeout=180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert len({trial.params["learning_rate"] for trial in trials()}) == 4
