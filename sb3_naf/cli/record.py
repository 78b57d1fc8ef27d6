"""``sb3-naf record``: saves the episodes of a trained model, or of someone at the keyboard."""

import argparse
import importlib
import importlib.util
import traceback
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_naf.cli.keyboard import record_keyboard
from sb3_naf.cli.shared import add_env_arguments, make_env, user_errors
from sb3_naf.demonstrations import Demonstrations, RecordingError, record_demonstrations
from sb3_naf.demonstrations.environment import describe
from sb3_naf.demonstrations.saving import check_destination

ALGORITHM_PACKAGES = ("sb3_naf", "sb3_naf.baselines", "stable_baselines3", "sb3_contrib")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sb3-naf record", description="Record demonstrations. Ctrl-C or SIGTERM keeps every step so far."
    )
    parser.add_argument("output", help="the dataset folder to create")
    add_env_arguments(parser)
    parser.add_argument("-n", "--episodes", type=int, default=10, metavar="N", help="how many (default: 10)")
    parser.add_argument("--seed", type=int, help="seeds the environment and random actions")
    player = parser.add_mutually_exclusive_group(required=True)
    player.add_argument("--model", type=Path, metavar="ZIP", help="a saved model that you trust: loading it runs code")
    player.add_argument("--keyboard", action="store_true", help="play in a window; Escape stops")

    model = parser.add_argument_group("with --model")
    model.add_argument("--algo", help="its algorithm: naf, nac, sac, ppo, tqc, ...")
    model.add_argument("--vec-normalize", type=Path, metavar="PKL", help="its statistics (default: rl-zoo's, if any)")
    model.add_argument("--random-fraction", type=float, default=0.0, metavar="P", help="the share of random actions")
    model.add_argument("--stochastic", action="store_true", help="sample the model's actions")
    keyboard = parser.add_argument_group("with --keyboard")
    keyboard.add_argument("--keys", nargs="+", default=[], metavar="KEY=ACTION", help="such as left=0 up+left=[1,-1]")
    keyboard.add_argument("--noop", metavar="ACTION", help="the action with no key down (default: nearest to zero)")
    keyboard.add_argument("--fps", type=int, help="steps per second (default: the environment's)")
    return parser


def main(argv: list[str]) -> None:
    """Run the command."""
    parser = _parser()
    args = parser.parse_args(argv)
    others = ("algo", "vec_normalize", "random_fraction", "stochastic") if args.keyboard else ("keys", "noop", "fps")
    for flag in (flag for flag in others if getattr(args, flag)):
        parser.error(f"--{flag.replace('_', '-')} goes with {'--model' if args.keyboard else '--keyboard'}")
    if args.model and not args.algo:
        parser.error("--model needs --algo, because a saved model does not name its algorithm")
    if args.episodes < 1:
        parser.error("--episodes must be at least 1")
    with user_errors(parser), ExitStack() as stack:  # the environment closes after saving, in case that fails
        check_destination(args.output)  # before anyone has played for an hour
        try:
            if args.keyboard:
                demos = _from_keyboard(args, stack)
            else:
                demos = _from_model(args, stack.enter_context(closing(make_env(args))))
        except RecordingError as error:
            if not isinstance(error.__cause__, ValueError):
                traceback.print_exception(error.__cause__)
            if error.demonstrations is not None:
                _save(error.demonstrations, args.output)
            outcome = "Nothing was saved." if error.demonstrations is None else "The finished episodes were saved."
            parser.exit(1, f"{parser.prog}: error: {error.problem}\n{outcome}\n")
        _save(demos, args.output)


def _save(demos: Demonstrations, path: str) -> None:
    demos.save(path)
    print(
        f"Saved {demos.n_episodes:,} episodes ({len(demos):,} transitions, "
        f"mean return {demos.episode_returns.mean():.6g}) to {path}"
    )


def _from_keyboard(args: argparse.Namespace, stack: ExitStack) -> Demonstrations:
    with closing(make_env(args)) as venv:
        layout = describe(venv)
    env = stack.enter_context(gym.make(args.env, **args.env_kwargs | {"render_mode": "rgb_array"}))
    return record_keyboard(env, layout, args.episodes, args.keys, args.noop, args.fps, args.seed)


def _from_model(args: argparse.Namespace, env: VecEnv) -> Demonstrations:
    statistics = args.vec_normalize or args.model.parent / args.env.replace("/", "-") / "vecnormalize.pkl"
    if args.vec_normalize or statistics.is_file():
        print(f"Normalising the model's observations with {statistics}")
        env = VecNormalize.load(str(statistics), env)
    # Loading with the environment checks its spaces; the replay buffer is not needed
    algorithm = _algorithm(args.algo)
    try:
        model = algorithm.load(args.model, env=env, custom_objects={"buffer_size": 1})
    except (AttributeError, KeyError, AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"{args.model} does not load as {algorithm.__name__} ({error}). Check --algo.") from error
    if args.seed is not None:
        model.set_random_seed(args.seed)
    return record_demonstrations(
        model,
        env,
        args.episodes,
        random_fraction=args.random_fraction,
        deterministic=not args.stochastic,
        seed=args.seed,
    )


def _algorithm(name: str) -> Any:
    known = []
    for package in filter(importlib.util.find_spec, ALGORITHM_PACKAGES):
        for title, value in vars(importlib.import_module(package)).items():
            if isinstance(value, type) and issubclass(value, BaseAlgorithm):
                if title.lower() == name.lower():
                    return value
                known.append(title.lower())
    raise ValueError(f"Unknown --algo {name}. Choose from: {', '.join(sorted(known))}.")
