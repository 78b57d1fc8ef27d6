"""Regression on a log's actions."""

import torch as th
from stable_baselines3.common.torch_layers import create_mlp

from benchmarks.methods.method import Learner

LOSSES = {"mean": th.nn.MSELoss(), "median": th.nn.SmoothL1Loss(beta=0.1)}


class Cloning(Learner):
    def __init__(self, task, env, seed, log, loss):
        super().__init__(task, env, seed)
        th.manual_seed(seed)
        space, seen = env.action_space, log.observations
        self.mean, self.deviation = seen.mean(0), seen.std(0) + 1e-8
        self.middle, self.reach = (space.high + space.low) / 2, (space.high - space.low) / 2
        self.inputs, self.targets = self.scaled(seen), th.tensor((log.actions - self.middle) / self.reach)
        self.network = th.nn.Sequential(*create_mlp(seen.shape[1], len(self.reach), [64, 64]))
        self.optimizer, self.loss = th.optim.Adam(self.network.parameters(), 1e-3, fused=True), LOSSES[loss]

    def scaled(self, observations):
        return th.tensor((observations - self.mean) / self.deviation)

    def pretrain(self, n_updates):
        for rows in th.randint(len(self.inputs), (n_updates, 128)):
            self.optimizer.zero_grad()
            self.loss(self.network(self.inputs[rows]), self.targets[rows]).backward()
            self.optimizer.step()

    def predict(self, observation, *args, **kwargs):
        return self.middle + self.reach * self.network(self.scaled(observation)).detach().clamp(-1, 1).numpy(), None
