"""What ``record`` and ``inspect`` have in common."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack


def add_env_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add the flags that describe an environment."""
    parser.add_argument("--env", required=required, metavar="ID", help="environment id; MODULE:ID imports MODULE first")
    parser.add_argument("--env-kwargs", type=json.loads, default={}, metavar="JSON", help="arguments of gym.make")
    parser.add_argument("--frame-stack", type=int, default=1, metavar="N", help="stack frames, as VecFrameStack does")


@contextmanager
def user_errors(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Ends the program with a message, in place of a traceback, on the errors that bad input raises."""
    try:
        yield
    except (ValueError, TypeError, OSError, MemoryError, ImportError, gym.error.Error) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"{parser.prog}: interrupted; nothing was written\n")


def make_env(args: argparse.Namespace) -> VecEnv:
    """The environment that the flags describe."""
    env: VecEnv = DummyVecEnv([lambda: gym.make(args.env, **args.env_kwargs)])
    return VecFrameStack(env, args.frame_stack) if args.frame_stack > 1 else env


@contextmanager
def new_figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """A figure to draw in, which is then saved."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("--plot needs: pip install matplotlib") from error

    figure = Figure(figsize=(width, height), layout="constrained")
    yield figure
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"\nSaved the plot to {path}")
