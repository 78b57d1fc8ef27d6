"""NAC's gradient, through the whole model, against the paper's formula written on a table of Q-values."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_naf import NAC
from sb3_naf.common.update import Batch
from tests.toys import VECTOR, Bandit, Noise

PAPER = {"one_sided": False, "expectile": 0.5, "policy_coef": 1, "n_steps": 1}
ALPHA, N, ACTIONS = 0.7, 16, 4


def setup(**settings):
    model = NAC("MlpPolicy", Noise(VECTOR, spaces.Discrete(ACTIONS)), ent_coef=ALPHA, seed=0, device="cpu", **settings)
    with th.no_grad():
        for parameter in model.q_net.parameters():
            parameter.add_(0.1 * th.randn_like(parameter))
    discounts = 0.9 * (th.rand(N, 1) > 0.3)
    batch = Batch(
        th.randn(N, 3), th.randint(ACTIONS, (N, 1)), 10 * th.randn(N, 1), th.randn(N, 3), discounts, th.ones(N, 1)
    )

    def table(network, obs):
        return th.cat([network(obs).q_value(th.full((N, 1), action)) for action in range(ACTIONS)], dim=1)

    def soft_value(q_table):
        return ALPHA * (q_table / ALPHA).logsumexp(1, keepdim=True)

    q_table = table(model.q_net, batch.observations)
    q, v = q_table.gather(1, batch.actions), soft_value(q_table)
    q_hat = batch.rewards + discounts * soft_value(table(model.q_net_target, batch.next_observations))
    pi = (q_table / ALPHA).softmax(1).detach()
    entropy = -(pi * pi.log()).sum(1, keepdim=True)
    return model, batch, q, v, q_hat, pi.gather(1, batch.actions), entropy


def gradient(model, loss):
    parameters = [p for name, p in model.q_net.named_parameters() if "behaviour" not in name]
    return th.cat([grad.flatten() for grad in th.autograd.grad(loss, parameters, retain_graph=True)])


def nac_gradient(model, batch):
    return gradient(model, sum(model._batch_loss(batch).values()))


@pytest.mark.parametrize("shared_trunk", [False, True])
def test_the_papers_gradient_equals_its_closed_form_and_is_not_soft_q_learning(shared_trunk):
    model, batch, q, v, q_hat, pi, entropy = setup(**PAPER, policy_kwargs={"shared_trunk": shared_trunk})
    soft_q = gradient(model, ((q - q_hat).detach() * q).mean())
    extra = gradient(model, (ALPHA * (-pi.log() - entropy) * v).mean())
    th.testing.assert_close(nac_gradient(model, batch), soft_q + extra, atol=1e-3, rtol=1e-4)
    assert (nac_gradient(model, batch) - soft_q).abs().max() > 0.05


def test_importance_weights_scale_each_row():
    model, batch, q, v, q_hat, pi, entropy = setup(**PAPER, importance_clip=1.1)
    behaviour = model.q_net(batch.observations).behaviour.log_prob(batch.actions).exp().detach()
    weights = (pi / behaviour).clamp(max=1.1)
    assert weights.min() < 0.9 and (pi / behaviour).max() > 1.1
    expected = gradient(model, (weights * ((q - q_hat).detach() * q + ALPHA * (-pi.log() - entropy) * v)).mean())
    th.testing.assert_close(nac_gradient(model, batch), expected, atol=1e-3, rtol=1e-4)


def test_the_default_gradient_is_one_sided_with_an_expectile_value():
    model, batch, q, v, q_hat, _, entropy = setup(expectile=0.8, policy_coef=3)
    assert (q > q_hat).any() and (q < q_hat).any()
    policy_term = th.where(q < q_hat, q - q_hat, 0).detach() * (q - v)
    error = v - q_hat - ALPHA * entropy
    value_term = th.where(error < 0, 0.8, 0.2) * error**2
    expected = gradient(model, (3 * policy_term + value_term).mean())
    th.testing.assert_close(nac_gradient(model, batch), expected, atol=1e-3, rtol=1e-4)


def test_the_papers_gradient_finds_the_soft_optimum_on_its_own_data():
    rewards = np.array([0.0, 1.0, 0.5])
    env = Bandit(spaces.Discrete(3), rewards.__getitem__)
    model = NAC("MlpPolicy", env, ent_coef=0.5, buffer_size=1000, learning_rate=lambda p: 2e-3 * p, seed=0, **PAPER)
    model.learn(3000)
    q = model.policy.q_value(np.zeros((3, 1), np.float32), np.arange(3))
    np.testing.assert_allclose(q, rewards, atol=0.08)


def test_the_behaviour_estimate_clones_the_data():
    env = Bandit(spaces.Discrete(2), float)
    obs = np.zeros((100, 1), np.float32)
    actions = (np.arange(100) < 20).astype(int)
    data = {"observations": obs, "next_observations": obs, "actions": actions, "rewards": actions.astype(float)}
    data |= {"terminals": np.ones(100, bool), "timeouts": np.zeros(100, bool)}
    model = NAC("MlpPolicy", env, demonstrations=data, importance_clip=2.0, seed=0, device="cpu").pretrain(400)
    head = model.q_net(th.zeros(1, 1))
    assert head.behaviour.log_prob(th.tensor([[1]])).exp().item() == pytest.approx(0.2, abs=0.05)
    assert head.best_action().item() == 1
