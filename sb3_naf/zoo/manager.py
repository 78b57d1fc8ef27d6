"""Where an rl-zoo experiment with one of our algorithms differs from the zoo's own."""

import shutil
from itertools import count
from pathlib import Path
from typing import Any

import optuna
from gymnasium import spaces
from rl_zoo3 import get_latest_run_id, get_saved_hyperparams
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_naf.algorithm import DEFAULT_BUDGET
from sb3_naf.zoo import search, sources

ZOO_EVAL_FREQ = 25_000
_NAME_THEM = "Name them with -params demonstrations:PATH, or go on without any with -params demonstrations:None."


class Manager(ExperimentManager):
    """The zoo's experiment manager, with demonstrations and an offline phase. It takes the same arguments."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._given = dict(self.custom_hyperparams or {})
        self._inherited: dict[str, Any] = {}
        self._owns_folder = False
        if kwargs.get("config") is None:
            # A resumed run goes on with its own settings, not with the shipped ones.
            shipped = f"{self.algo}.yml" if self.algo in ("naf", "nac") else "baselines.yml"
            self.config = str(Path(__file__).with_name("resume.yml" if self.continue_training else shipped))
            if self.continue_training:
                self._inherited, _ = get_saved_hyperparams(f"{Path(self.trained_agent).parent}/{self.env_name}")
                self._inherited.pop("normalize_kwargs", None)

    def setup_experiment(self) -> Any:
        result = None
        try:
            result = super().setup_experiment()
        finally:
            # A search, or a run that was refused, has no model. enjoy would take its folder for the latest run.
            if result is None and self._owns_folder:
                shutil.rmtree(self.save_path, ignore_errors=True)
        return result

    def create_log_folder(self) -> None:
        # Runs that start together pick the same number: only one of them may have it.
        for number in count(get_latest_run_id(self.log_path, self.env_name) + 1):
            try:
                Path(self.save_path).mkdir(parents=True)
                break
            except FileExistsError:
                self.save_path = str(Path(self.log_path, f"{self.env_name}_{number}"))
        self._owns_folder = True
        self.params_path = f"{self.save_path}/{self.env_name}"
        super().create_log_folder()

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        trial = {}
        # Loaded here because the zoo takes --trial-id 0 for none.
        if self.trial_id is not None:
            if not (self.storage and self.study_name):
                raise ValueError("--trial-id needs the --storage and --study-name of the search.")
            trial = self.load_trial(self.storage, self.study_name, self.trial_id)
        self.custom_hyperparams = {**self._inherited, **trial, **self._given}
        settings, saved = super().read_hyperparameters()
        if not sources.is_reference(saved.get("demonstrations")):
            del saved["demonstrations"]
        if settings.get("normalize") and (settings.get("frame_stack") or 1) > 1:
            raise ValueError(
                "The zoo stacks frames after normalising them, which SB3's replay buffers cannot store. "
                "Leave normalize out: the algorithm standardises observations and rewards itself."
            )
        settings.setdefault("n_timesteps", DEFAULT_BUDGET)
        # The zoo takes -n 0 for "the settings' budget".
        if self.n_timesteps == 0:
            settings["n_timesteps"] = 0
        return settings, saved

    def create_callbacks(self) -> None:
        # The zoo's default outlasts most of our runs, which would leave no best model and nothing to plot.
        if self.eval_freq == ZOO_EVAL_FREQ:
            self.eval_freq = min(max(self.n_timesteps // 5, 500), ZOO_EVAL_FREQ)
        super().create_callbacks()

    def _preprocess_action_noise(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        # The zoo's only step that sees both the settings and the environment.
        settings = search.nest_her(super()._preprocess_action_noise(hyperparams, saved_hyperparams, env))
        if "noise_type" in settings:  # it is None
            del settings["noise_type"]
            settings.pop("noise_std", None)
            settings["action_noise"] = None
        self._box_actions = isinstance(env.action_space, spaces.Box)
        settings.setdefault("policy", _policy_for(env.observation_space))
        if self.continue_training:
            return settings
        if settings.get("demonstrations") is not None:
            # Once, however many trials follow.
            settings["demonstrations"] = sources.read(settings["demonstrations"], env)
        if self.n_timesteps == 0 and (settings.get("demonstrations") is None or settings.get("offline_steps") == 0):
            raise ValueError(
                "-n 0 trains offline only, so it needs demonstrations, and offline_steps above 0. "
                "Pass -params demonstrations:PATH, or a number of steps with -n."
            )
        return settings

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> Any:
        named = "demonstrations" in hyperparams
        inherited = "demonstrations" in self._inherited.keys() - self._given.keys()
        source = hyperparams.pop("demonstrations", None)
        model: Any = super()._load_pretrained_agent(hyperparams, env)
        # Only now, because a saved replay buffer brings its own. Those stand in for the earlier run's files alone.
        if named and source is None:
            model.set_demonstrations(None)
        elif named and not (inherited and model.demonstrations is not None):
            try:
                model.attach_demonstrations(sources.read(source, env))
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{error} {_NAME_THEM}") from error
        elif model.uses_demonstrations and model.demonstrations is None:
            raise ValueError(f"This model trained with demonstrations, which its file does not hold. {_NAME_THEM}")
        if self.n_timesteps == 0 and not model.pending_offline_steps:
            raise ValueError("This model has no offline updates left to make. Pass a number of steps with -n.")
        return model

    def learn(self, model: Any) -> None:
        try:
            if self._learn_offline(model) and self.n_timesteps > 0:
                super().learn(model)
            else:
                model.env.close()
        except Exception:
            # A failing environment must not take the steps already paid for with it.
            if model.num_timesteps > 0 or model._n_updates > 0:
                self.save_trained_model(model)
            raise

    def _learn_offline(self, model: Any) -> bool:
        """Run the offline phase, outside the zoo's ``learn``, which fails if its callbacks never started."""
        try:
            model.learn(0, progress_bar=self.show_progress)
        except KeyboardInterrupt:
            return False
        # One TensorBoard run for both phases.
        model.set_logger(model.logger)
        return True

    def hyperparameters_optimization(self) -> None:
        offline_only = self.n_timesteps == 0
        self._fixed = search.fixed_parameters(self._hyperparams, self._given, offline_only, self._box_actions)
        if offline_only:
            # Trials are scored on a step, and the first comes before any online update.
            self.n_timesteps = self.n_evaluations = 1
        super().hyperparameters_optimization()

    def objective(self, trial: optuna.Trial) -> float:
        trial.set_user_attr(search.FIXED, self._fixed)
        return super().objective(trial)


def _policy_for(space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) else "MlpPolicy"
