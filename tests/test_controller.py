"""The loop that the machine owns, and its journal."""

import os
import signal
import time

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf import NAF, Controller, Limits, load_demonstrations
from sb3_naf.storage import journal
from tests.test_files import full_disk
from tests.toys import IMAGE, NAC_CASE, NAF_CASE, VECTOR, Each, greedy, observations, weights

OBS = observations(VECTOR, 41)


def alone(case=NAF_CASE, space=VECTOR, policy="MlpPolicy", **settings):
    return case.model((space, case.action_space), policy, **settings)


def run(controller, steps, **flags):
    actions = []
    for step in steps:
        actions.append(controller.ask(OBS[step]))
        controller.tell(OBS[step + 1], float(step), **flags)
    return np.array(actions)


@pytest.mark.parametrize("settings", [{}, {"train_freq": (1, "episode"), "gradient_steps": -1, "history": 2}])
def test_it_is_the_same_learner_as_in_learn(case, settings):
    demos = case.demos()
    through_learn = case.model(demonstrations=demos, **settings).learn(30)
    env, model = case.env(), alone(case, demonstrations=demos, **settings)
    with Controller(model) as controller:
        obs, _ = env.reset(seed=0)
        for _ in range(30):
            obs, *outcome, _ = env.step(controller.ask(obs))
            controller.tell(obs, *outcome)
            obs = env.reset()[0] if outcome[2] else obs
    assert model.num_timesteps == 30
    th.testing.assert_close(weights(model.policy), weights(through_learn.policy), atol=1e-3, rtol=0)


def test_the_applied_action_is_what_is_stored_and_what_max_change_goes_on_from():
    with Controller(alone(limits=Limits(max_change=0.1))) as controller:
        run(controller, [0], applied_action=[5, -100])
        assert controller.model.replay_buffer.actions[0, 0].tolist() == [1, -1]
        np.testing.assert_allclose(run(controller, [1], truncated=True)[0], [5, -100], atol=0.1)
        assert abs(run(controller, [2])[0, 1] + 100) > 1


def test_calls_out_of_order_and_bad_values_are_refused_and_change_nothing():
    controller = Controller(alone())
    with pytest.raises(RuntimeError, match=r"needs an ask\(\)"):
        controller.tell(OBS[0], 1.0)
    with pytest.raises(ValueError, match=r"must fit.*shape is \(2,\)"):
        controller.ask([1, 2])
    with pytest.raises(RuntimeError, match="already has an open Controller"):
        Controller(controller.model)
    controller.ask(OBS[0])
    with pytest.raises(RuntimeError, match="came twice"):
        controller.ask(OBS[0])
    for arguments, message in [
        ({}, "reward_fn"),
        ({"reward": [1, 2]}, "one number"),
        ({"reward": 1, "applied_action": [0, 0]}, "must lie in"),
        ({"reward": 1, "applied_action": [np.nan, -50]}, "must lie in"),
    ]:
        with pytest.raises(ValueError, match=message):
            controller.tell(OBS[1], **arguments)
    controller.tell(OBS[1], 1.0)
    assert controller.model.replay_buffer.size() == 1
    controller.close()
    with pytest.raises(RuntimeError, match="closed"):
        controller.ask(OBS[0])


def test_a_new_model_carries_on_from_the_journal_and_the_same_one_repeats_nothing(case, tmp_path):
    demos = case.demos()
    with Controller(first := alone(case, demonstrations=demos, history=2), tmp_path) as controller:
        run(controller, range(12))
    first.save(tmp_path.with_name(f"{tmp_path.name}.zip"))
    loaded = case.algorithm.load(tmp_path.with_name(f"{tmp_path.name}.zip"), demonstrations=demos)
    for model in (alone(case, demonstrations=demos, history=2, seed=5), loaded, first):
        Controller(model, tmp_path).close()
        assert (model.num_timesteps, model.progress, model.replay_buffer.size()) == (12, first.progress, 12)
        th.testing.assert_close(model.get_parameters()["policy"], first.get_parameters()["policy"])
        np.testing.assert_array_equal(model.replay_buffer.observations, first.replay_buffer.observations)
        np.testing.assert_array_equal(model.episodes.past, first.episodes.past)


def test_the_approved_policy_and_an_untold_action_outlast_a_restart(tmp_path):
    limits = Limits(max_change=0.1, max_drift=1)
    with Controller(first := alone(limits=limits), tmp_path) as controller:
        told, untold = run(controller, range(8))[-1], controller.ask(OBS[8])
    for seed in range(1, 6):
        with Controller(model := alone(limits=limits, seed=seed, exploration_std=5.0), tmp_path) as controller:
            assert th.equal(weights(model.policy.approved), weights(first.policy.approved))
            action = controller.ask(OBS[8])
        assert np.abs(action - [told, untold]).max() <= 0.1
        untold = action


@pytest.mark.parametrize(
    ("policy", "space"),
    [("MlpPolicy", VECTOR), ("MultiInputPolicy", spaces.Dict(image=IMAGE, mode=spaces.Discrete(3), vector=VECTOR))],
)
def test_a_journal_is_a_log_of_what_really_happened_and_holds_no_pickle(policy, space, tmp_path):
    space.seed(0)
    readings = [space.sample() for _ in range(9)]
    # The machine moves between two steps, terminates, is cut off, and gives a NaN reward.
    steps = [(0, 1, {}), (1, 2, {}), (3, 4, {"terminated": True}), (4, 5, {"truncated": True}), (5, 6, {})]
    with Controller(alone(NAC_CASE, space, policy), tmp_path) as controller:
        for start, end, flags in [*steps, (6, 7, {"reward": np.nan}), (7, 8, {})]:
            controller.ask(readings[start])
            controller.tell(readings[end], **{"reward": start, "applied_action": 1, **flags})
        with pytest.warns(UserWarning, match="glitch: 1"):
            demos = load_demonstrations(tmp_path, (space, NAC_CASE.action_space))
    assert demos.rewards.tolist() == [0, 1, 3, 4, 5, 7] and demos.actions.tolist() == [1] * 6
    assert demos.episode_lengths.tolist() == [2, 1, 1, 1, 1] and np.flatnonzero(demos.terminated).tolist() == [2]
    for found, rows in ((demos.observations, [0, 1, 3, 4, 5, 7]), (demos.next_observations, [1, 2, 4, 5, 6, 8])):
        flat = [
            spaces.flatten(space, {k: v[i] for k, v in found.items()} if policy != "MlpPolicy" else found[i])
            for i in range(6)
        ]
        np.testing.assert_array_equal(flat, [spaces.flatten(space, readings[row]) for row in rows])
    with np.load(tmp_path / "checkpoint.npz", allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "journal.json",
        "steps.bin",
        "asked.bin",
        "checkpoint.npz",
    }


def test_learn_keeps_a_journal_and_the_same_script_finishes_its_budget(tmp_path):
    def script(stop=None):
        env = VecNormalize(make_vec_env(NAF_CASE.env, 2))
        return NAF_CASE.model(env).learn(40, Each(lambda c: c.num_timesteps != stop), journal=tmp_path)

    first, second = script(stop=26), script()
    assert sum(map(len, second.env.get_attr("actions"))) == 14 and second.num_timesteps == 40
    np.testing.assert_array_equal(second.replay_buffer.rewards[:13], first.replay_buffer.rewards[:13])
    assert second.env.ret_rms.count == pytest.approx(40, abs=0.01) and second._n_updates == first._n_updates + 7
    assert sorted(load_demonstrations(tmp_path, NAF_CASE.env()).episode_lengths) == [3, 3, 7, 7, 10, 10]
    assert second.learn(4, journal=tmp_path).replay_buffer.size() == 22


def test_a_torn_last_step_is_dropped_and_other_damage_is_named(tmp_path):
    with Controller(alone(), tmp_path) as controller:
        run(controller, range(4))
    path = tmp_path / "steps.bin"
    whole = path.read_bytes()
    for tail in (whole[:9], bytes(len(whole) // 4)):
        path.write_bytes(whole + tail)
        with Controller(alone(), tmp_path) as controller:
            run(controller, [4])
        assert journal.read(tmp_path)[1]["rewards"].ravel().tolist() == [0, 1, 2, 3, 4]
    path.write_bytes(b"x" + whole[1:])
    with pytest.raises(ValueError, match="damaged at step 1 of 4"):
        Controller(alone(), tmp_path)


def test_a_full_disk_is_a_clear_error_and_the_step_can_be_told_again(tmp_path):
    with Controller(alone(gradient_steps=0), tmp_path) as controller:
        run(controller, range(12))
        controller.ask(OBS[12])
        with pytest.raises(OSError, match="earlier steps are whole"), full_disk():
            controller.tell(OBS[13], 12.0)
        controller.tell(OBS[13], 12.0)
    assert journal.read(tmp_path)[1]["rewards"].ravel().tolist() == list(range(13))
    assert controller.model.replay_buffer.size() == 13


def test_a_journal_that_does_not_fit_is_refused_and_left_alone(tmp_path):
    with Controller(alone(), tmp_path / "journal") as controller:
        run(controller, range(8))
        with pytest.raises(RuntimeError, match="in use"):
            Controller(alone(), tmp_path / "journal")
    before = {path: path.read_bytes() for path in tmp_path.glob("journal/[!.]*")}
    with pytest.raises(ValueError, match="Name another folder"):
        Controller(alone(NAC_CASE), tmp_path / "journal")
    other = alone(policy_kwargs={"net_arch": [4]})
    own = weights(other.policy)
    with pytest.raises(ValueError, match="another model's"):
        Controller(other, tmp_path / "journal")
    with pytest.raises(FileExistsError, match="no journal"):
        Controller(alone(), tmp_path)
    assert th.equal(weights(other.policy), own) and before == {path: path.read_bytes() for path in before}


def test_a_model_with_training_of_its_own_keeps_it_and_learns_from_the_journals_steps(tmp_path):
    with Controller(alone(demonstrations=NAF_CASE.demos()), tmp_path) as controller:
        run(controller, range(10))
    retrained = alone(demonstrations=tmp_path, offline_steps=7).learn(0)
    Controller(retrained, tmp_path).close()
    (tmp_path / "checkpoint.npz").unlink()
    Controller(anew := alone(), tmp_path).close()
    assert (retrained._n_updates, anew._n_updates, anew.num_timesteps) == (7 + 5, 5, 10)
    with pytest.raises(ValueError, match="it has history=0"):
        Controller(alone(limits=Limits(max_change=1)), tmp_path)
    with pytest.raises(ValueError, match="Name another folder"):
        Controller(NAF("MlpPolicy", (VECTOR, spaces.Box(-1, 1, (2,)))), tmp_path)


def test_the_policy_is_approved_at_its_first_step_that_is_not_overruled():
    with Controller(model := alone(limits=Limits(max_drift=1))) as controller:
        run(controller, range(8), applied_action=[5.01, -100])
        assert model.policy.approved is None and model.replay_buffer.actions[0, 0].tolist() == [1, -1]
        then = weights(model.policy.acting_net)
        run(controller, range(3))
    assert th.equal(weights(model.policy.approved), then) and not th.equal(weights(model.policy.acting_net), then)


def test_a_simulators_open_episode_stays_behind(tmp_path):
    NAF_CASE.model(history=2).learn(4).save(tmp_path / "model")
    with Controller(model := NAF.load(tmp_path / "model")) as controller:
        run(controller, [0])
    np.testing.assert_array_equal(model.replay_buffer.observations[0, 0, :6], np.tile(OBS[0], 2))


def test_a_reading_that_is_none_of_its_choices_never_reaches_the_journal(tmp_path):
    with Controller(alone(NAC_CASE, spaces.Discrete(3)), tmp_path) as controller:
        controller.ask(0)
        for reading, message in ((7, "none of its choices"), (np.nan, "NaN")):
            with pytest.raises(ValueError, match=message):
                controller.tell(reading, 1.0)
    assert not len(journal.read(tmp_path)[1])


def carry_on(folder, pipe):
    """A user's script. It reports each step once that has been told."""
    with Controller(alone(limits=Limits(max_change=0.1)), folder) as controller:
        while True:
            step = controller.model.num_timesteps
            controller.ask(OBS[step % 40])
            controller.tell(OBS[(step + 1) % 40], step % 7)
            os.write(pipe, b".")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(th.cuda.is_available(), reason="CUDA cannot be forked")
def test_100_kills_at_random_moments_lose_no_told_step(tmp_path):
    rng, n_told = np.random.default_rng(0), 0
    alone().learn(0)  # so that no child spends its time on imports
    for kill in range(100):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                carry_on(tmp_path, writer)
            finally:
                os._exit(1)
        os.close(writer)
        with open(reader, "rb", buffering=0) as reports:
            # Some die while they start, and the others between or inside steps.
            n_told += len(reports.read(1)) if kill % 4 else 0
            time.sleep(rng.uniform(0, 0.02))
            if kill == 1:
                with pytest.raises(RuntimeError, match="in use"):
                    Controller(alone(), tmp_path)
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            n_told += len(reports.read())
        n_kept = len(journal.read(tmp_path)[1]) if (tmp_path / "journal.json").exists() else 0
        assert n_told <= n_kept <= n_told + 1
        n_told = n_kept
    steps = journal.read(tmp_path)[1]
    assert n_told >= 75 and steps["rewards"].ravel().tolist() == [step % 7 for step in range(n_told)]
    assert np.abs(np.diff(np.float64(steps["actions"]), axis=0)).max() <= 0.1


def test_sigterm_stops_the_loop_as_ctrl_c_does(tmp_path):
    with pytest.raises(KeyboardInterrupt), Controller(alone(), tmp_path) as controller:
        run(controller, range(8))
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert Controller(alone(), tmp_path).model._n_updates == 3


def test_background_training_makes_every_update_and_hands_its_weights_over():
    model = NAF("MlpPolicy", (VECTOR, spaces.Box(0, 10, (1,))), learning_starts=20, gradient_steps=3, seed=0)
    with Controller(model, background=True) as controller:
        for step in range(170):
            if step == 100:
                model.gamma = 0.5
            action = controller.ask(OBS[0])
            controller.tell(OBS[0], -((action[0] - 7) ** 2), terminated=True)
        assert model._n_updates < 450
    assert model._n_updates == 450 and greedy(model, OBS[0]) == pytest.approx(7, abs=0.7)
