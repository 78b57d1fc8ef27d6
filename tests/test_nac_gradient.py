"""NAC's gradient, through the whole model, against formulas on a table of Q-values and on torch's Gaussian."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.distributions import MultivariateNormal

from sb3_naf import NAC, Batch
from sb3_naf.settings import NETWORKS
from tests.toys import VECTOR, Bandit, Noise, loss_terms

PAPER = {"one_sided": False, "expectile": 0.5, "policy_coef": 1, "importance_clip": None, "imagination": False}
ALPHA, N, ACTIONS = 0.7, 16, 4


def perturbed(action_space, **settings):
    model = NAC("MlpPolicy", Noise(VECTOR, action_space), ent_coef=ALPHA, seed=0, device="cpu", **settings)
    with th.no_grad():
        for parameter in model.q_net.parameters():
            parameter.add_(0.1 * th.randn_like(parameter))
    return model


def table(network, obs):
    return th.cat([network(obs).q_value(th.full((N, 1), action)) for action in range(ACTIONS)], dim=1)


def setup(**settings):
    model = perturbed(spaces.Discrete(ACTIONS), **settings)
    discounts = 0.9 * (th.rand(N, 1) > 0.3)
    batch = Batch(
        th.randn(N, 3), th.randint(ACTIONS, (N, 1)), 10 * th.randn(N, 1), th.randn(N, 3), discounts, th.ones(N, 1)
    )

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
    return gradient(model, sum(loss_terms(model, batch).values()))


@pytest.mark.parametrize("shared_trunk", [False, True])
def test_the_papers_gradient_equals_its_closed_form_and_is_not_soft_q_learning(shared_trunk):
    model, batch, q, v, q_hat, pi, entropy = setup(**PAPER, policy_kwargs={"shared_trunk": shared_trunk})
    soft_q = gradient(model, ((q - q_hat).detach() * q).mean())
    extra = gradient(model, (ALPHA * (-pi.log() - entropy) * v).mean())
    th.testing.assert_close(nac_gradient(model, batch), soft_q + extra, atol=1e-3, rtol=1e-4)
    assert (nac_gradient(model, batch) - soft_q).abs().max() > 0.05


def test_importance_weights_scale_each_row():
    model, batch, q, v, q_hat, pi, entropy = setup(**PAPER | {"importance_clip": 1.1})
    behaviour = model.q_net(batch.observations).behaviour.log_prob(batch.actions).exp().detach()
    weights = (pi / behaviour).clamp(max=1.1)
    assert weights.min() < 0.9 and (pi / behaviour).max() > 1.1
    expected = gradient(model, (weights * ((q - q_hat).detach() * q + ALPHA * (-pi.log() - entropy) * v)).mean())
    th.testing.assert_close(nac_gradient(model, batch), expected, atol=1e-3, rtol=1e-4)


def own_and_demonstrated(batch, v):
    """Half of the rows from each source, with advantages of both signs that are as small as the other terms."""
    return batch._replace(
        demonstrated=(th.arange(N) % 2).float()[:, None], rewards=v.detach() + th.randn(N, 1), discounts=th.zeros(N, 1)
    )


@pytest.mark.parametrize("clip", [1.0, None])
def test_the_default_gradient_on_a_table(clip):
    settings = {"expectile": 0.8, "policy_coef": 3, "kl_coef": 0.2, "importance_clip": clip}
    model, batch, q, v, _, pi, entropy = setup(**settings)
    batch = own_and_demonstrated(batch, v)
    shown, advantage = batch.demonstrated == 1, batch.rewards - v.detach()
    if clip is None:
        weights, cost, expectile = 1.0, ALPHA * pi.log(), 0.8
    else:
        ratio = pi / model.q_net(batch.observations).behaviour.log_prob(batch.actions).exp().detach()
        assert ratio.min() < 0.9 and ratio.max() > 1.1
        weights, cost = ratio.clamp(max=1), 0.2 * v.detach().square().mean().sqrt() * ratio.log()
        expectile = th.where(shown, 0.5, 0.8)
    assert (advantage > cost)[shown].any() and (advantage < cost)[shown].any()
    own = advantage - ALPHA * (pi.log() + entropy) - (0 if clip is None else cost)
    push = th.where(shown, (advantage - cost).clamp(min=0), own)
    # Q - V is alpha log pi.
    coverage = ~shown * (table(model.q_net, batch.observations) - v).mean(1, keepdim=True)
    fading = min(1, model.settings.coverage_horizon / v.detach().square().mean().sqrt())
    policy_term = -weights * push * (q - v) - model.settings.coverage * fading * ALPHA * coverage
    value_term = weights * th.where(advantage > 0, expectile, 1 - expectile) * (batch.rewards - v) ** 2
    expected = gradient(model, (3 * policy_term + value_term).mean())
    th.testing.assert_close(nac_gradient(model, batch), expected, atol=1e-3, rtol=1e-4)


def box_setup(**settings):
    """A model with two correlated actions, a batch, V, and pi and b as torch's own distributions."""
    model = perturbed(spaces.Box(-1, 1, (2,)), **settings)
    obs = th.randn(N, 3)
    network = model.q_net
    with th.no_grad():
        network.advantage_net.biases[-1][0] += 1 - network(obs).mean[:, 0].mean()  # mu astride a bound
        if network.behaviour_net is not None:
            near_pi = {
                name: value * (1 + 0.1 * th.randn_like(value))
                for name, value in network.advantage_net.state_dict().items()
            }
            network.behaviour_net.load_state_dict(near_pi)
    head = model.q_net(obs)
    batch = own_and_demonstrated(Batch(obs, head.sample(1.0).detach(), None, obs, None, None), head.value)
    pi, b = (h and MultivariateNormal(h.mean, precision_matrix=h.precision()) for h in (head, head.behaviour))
    assert head.lower.abs().max() > 0.1 and (pi.mean.abs() > 1).any()
    return model, batch, head.value[:, 0], pi, b


def outside_the_box(mean):
    return (mean.abs() - 1).clamp(min=0).square().mean()


def test_the_papers_gradient_on_a_box():
    model, batch, v, pi, _ = box_setup(**PAPER)
    log_pi, q_hat = pi.log_prob(batch.actions), batch.rewards[:, 0]
    q_error, v_error = (q_hat - v - ALPHA * log_pi).detach(), (q_hat + ALPHA * pi.entropy() - v).detach()
    loss = (-q_error * ALPHA * log_pi - v_error * v).mean() + outside_the_box(pi.mean)
    th.testing.assert_close(nac_gradient(model, batch), gradient(model, loss), atol=1e-3, rtol=1e-4)


def natural_score(pi, actions):
    """Its gradient is a - mu in mu, and a share of log pi's in the covariance."""
    spread = MultivariateNormal(pi.mean.detach(), precision_matrix=pi.precision_matrix).log_prob(actions)
    return ((actions - pi.mean).detach() * pi.mean).sum(1) + NETWORKS.covariance_weight * spread


def test_the_default_gradient_on_a_box():
    model, batch, v, pi, b = box_setup(expectile=0.8, policy_coef=3, kl_coef=0.2)
    actions, target, shown = batch.actions, batch.rewards[:, 0], batch.demonstrated[:, 0] == 1
    with th.no_grad():
        log_ratio, advantage = pi.log_prob(actions) - b.log_prob(actions), target - v
        weights, beta = log_ratio.exp().clamp(max=1), 0.2 * v.square().mean().sqrt()
        push = advantage - beta * log_ratio - ~shown * ALPHA * (pi.log_prob(actions) + pi.entropy())
        towards_the_log = ((actions - pi.mean) / model.settings.cloning.rounding).clamp(-1, 1)
    assert log_ratio.min() < 0 < log_ratio.max()
    for rows in (shown, ~shown):
        assert push[rows].min() < 0 < push[rows].max()
    pull = beta * shown * (towards_the_log * pi.mean).sum(1)
    policy_term = -weights * push.clamp(min=0) * natural_score(pi, actions) - pull
    expectile = th.where(shown, 0.5, 0.8)
    value_term = weights * th.where(advantage > 0, expectile, 1 - expectile) * (target - v) ** 2
    expected = gradient(model, (3 * ALPHA * policy_term + value_term).mean() + outside_the_box(pi.mean))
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
