"""The compiled update against the plain one. Each graph takes the C++ compiler most of a minute."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_naf import NAC, NAF
from sb3_naf.baselines import PCL, DQfD
from tests.toys import CASES, NAF_CASE, greedy, observations, only


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.layers = th.nn.Sequential(th.nn.Linear(3, 4, bias=False), th.nn.BatchNorm1d(4))

    def forward(self, obs):
        return self.layers(obs)


def assert_same_state(compiled, plain):
    assert compiled.learner.updater.graphs and not plain.learner.updater.graphs
    th.testing.assert_close(compiled.policy.state_dict(), plain.policy.state_dict(), atol=1e-4, rtol=1e-3)
    states = [model.policy.optimizer.state_dict()["state"] for model in (compiled, plain)]
    th.testing.assert_close(*states, atol=1e-4, rtol=1e-3)


@only(NAF, NAC)
def test_both_paths_make_the_same_updates_through_schedules_callbacks_and_saving(case, tmp_path):
    demos = case.demos()
    models = []
    for compile in (True, False):
        folder = tmp_path / str(compile)
        settings = {"learning_rate": lambda left: 1e-3 * left, "max_grad_norm": 0.5, "gradient_steps": 2}
        model = case.model(demonstrations=demos, compile=compile, tau=0.5, target_update_interval=3, **settings)
        model.learn(30, CheckpointCallback(30, folder))
        model = case.algorithm.load(folder / "rl_model_30_steps", case.env(), demonstrations=demos)
        models.append(model.learn(10))
    assert_same_state(*models)
    obs = observations(models[0].observation_space)
    np.testing.assert_allclose(greedy(models[0], obs), greedy(models[1], obs), atol=1e-2)


@only(DQfD, PCL)
def test_both_paths_agree_with_priorities_and_what_a_batch_carries_besides(case):
    demos = case.demos()
    models = [case.model(demonstrations=demos, prioritized_replay=True, compile=c).learn(20) for c in (True, False)]
    assert_same_state(*models)
    np.testing.assert_allclose(*(model.replay_buffer.priorities.errors for model in models), atol=1e-3)


def test_both_paths_agree_on_imagined_steps():
    models = []
    for compile in (True, False):
        model = NAF_CASE.model(prioritized_replay=True, compile=compile)
        model._n_updates = 10_000  # so that the target's two trunks move at different rates
        models.append(model.learn(20))
    assert_same_state(*models)


def test_both_paths_agree_with_a_custom_extractor_and_optimiser():
    case = CASES[0]
    policy_kwargs = {"features_extractor_class": Extractor, "optimizer_class": th.optim.RMSprop}
    demos = case.demos()
    assert_same_state(
        *(case.model(demonstrations=demos, compile=c, policy_kwargs=policy_kwargs).learn(0) for c in (True, False))
    )


def test_a_missing_compiler_is_reported_before_any_step(case):
    from torch._inductor import config

    model = case.model(compile=True, device="cpu")
    with config.patch({"cpp.cxx": ("no-such-compiler",)}), pytest.raises(ValueError, match="compile=False"):
        model.learn(20)
    assert model.num_timesteps == 0
