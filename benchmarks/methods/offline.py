"""d3rlpy's algorithms: updates on the log, and then one a step on batches that are half the log's."""

import numpy as np

from benchmarks.methods.method import Learner

FIRST_UPDATE = 100


class D3rlpy(Learner):
    """Its defaults, in standardised units. ``small`` gives it NAC's layer widths, batch and rates instead."""

    def __init__(self, task, env, seed, log, algorithm, small=False):
        import d3rlpy
        from d3rlpy import algos, dataset, preprocessing

        super().__init__(task, env, seed)
        d3rlpy.seed(seed)
        settings = {
            "observation_scaler": preprocessing.StandardObservationScaler(),
            "action_scaler": preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high),
            "reward_scaler": preprocessing.MultiplyRewardScaler(float(np.mean(log.rewards**2) ** -0.5)),
        }
        if small:
            parts = ("actor", "critic", "value") if algorithm == "IQL" else ("actor", "critic")
            settings |= {f"{part}_encoder_factory": d3rlpy.models.VectorEncoderFactory([64, 64]) for part in parts}
            settings |= {"batch_size": 128, "actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3, "tau": 0.03}
        self.algorithm = getattr(algos, f"{algorithm}Config")(**settings).create("cpu")
        self.explorer = algos.NormalNoise() if algorithm == "TD3PlusBC" else None
        columns = log.observations, log.actions, log.rewards, log.terminated, log.truncated
        self.logged = dataset.MDPDataset(*map(np.array, columns), action_space=d3rlpy.ActionSpace.CONTINUOUS)
        self.buffer = dataset.MixedReplayBuffer(dataset.create_fifo_replay_buffer(10**6, env=env), self.logged, 0.5)
        self.quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}

    def pretrain(self, n_updates):
        self.algorithm.fit(self.logged, n_updates, n_updates, **self.quiet)

    def act(self):
        seen = self.observation[None]
        actions = self.explorer.sample(self.algorithm, seen, 0) if self.explorer else self.algorithm.sample_action(seen)
        return actions[0].astype(np.float32)

    def observe(self, before, action, reward, terminated, truncated):
        self.buffer.append(before, action, float(reward))
        if terminated or truncated:
            self.buffer.clip_episode(terminated)
        if self.buffer.primary_replay_buffer.transition_count > FIRST_UPDATE:
            self.algorithm.update(self.buffer.sample_transition_batch(self.algorithm.batch_size))

    def predict(self, observation, *args, **kwargs):
        return self.algorithm.predict(observation), None
