"""``sb3-naf inspect``: describes a raw log, or demonstrations and how they fit an environment."""

import argparse
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.cli import survey
from sb3_naf.cli.shared import add_env_arguments, make_env, new_figure, user_errors
from sb3_naf.demonstrations import Demonstrations, arrays, load_demonstrations
from sb3_naf.demonstrations.environment import describe
from sb3_naf.demonstrations.logs.options import LogOptions

#: Longer lists of episodes, and of a space's components, are shortened to this.
MAX_ROWS = 20


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-naf inspect", description="Describe demonstrations, or a raw log.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a dataset folder, a file or a local Minari id")
    add_env_arguments(parser, required=False)
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw what is described to a new file")
    loading = parser.add_argument_group("options of load_demonstrations")
    loading.add_argument(
        "--columns", type=json.loads, metavar="JSON", help='such as {"obs": ["x", "v"], "action": "u"}'
    )
    loading.add_argument("--period", metavar="TIME", help="put a log on a clock with this step, such as 5s")
    loading.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 03/04 is in April")
    loading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a log's decimal mark")
    loading.add_argument("--bad-values", type=float, nargs="*", metavar="X", help="a log's codes for a failed reading")
    loading.add_argument(
        "--episode-end", choices=["terminated", "truncated"], help="for ends that nothing else settles"
    )
    loading.add_argument("--max-episode-steps", type=int, metavar="N", help="the step limit of the recording")
    loading.add_argument("--clip-actions", action="store_true", help="clip actions to their bounds")
    loading.add_argument("--no-check-spaces", action="store_true", help="accept data that seems another environment's")
    return parser


def main(argv: list[str]) -> None:
    """Run the command."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.plot and args.plot.exists():
        parser.error(f"{args.plot} already exists; choose a new name")
    if args.plot and not args.env and len(args.sources) > 1:
        parser.error("without --env, --plot draws one log; give one file or one folder")
    options = {name: getattr(args, name) for name in ("period", "dayfirst", "decimal", "bad_values")}
    options["columns"] = args.columns or {}
    with user_errors(parser), _naming_flags():
        if not args.env:
            for source in args.sources:
                survey.survey(Path(source).expanduser(), LogOptions(**options), args.plot)
            return
        with closing(make_env(args)) as env:
            demos, has_rewards = _load(args, env, options)
            print("\n".join(_report(demos, has_rewards, describe(env).step_limit)))
        if args.plot:
            with new_figure(args.plot, 12, 3.6) as figure:
                _plot(demos, has_rewards, figure)


@contextmanager
def _naming_flags() -> Iterator[None]:
    """Adds to an error the flags for the options that it names."""
    try:
        yield
    except ValueError as error:
        known = "columns|period|dayfirst|decimal|bad_values|episode_end|max_episode_steps|clip_actions|check_spaces"
        options = dict.fromkeys(re.findall(rf"\b({known})=", str(error)))
        flags = [f"--{name.replace('check', 'no_check').replace('_', '-')}" for name in options]
        raise ValueError(f"{error}\nOn the command line: {', '.join(flags)}" if flags else error) from error


def _load(args: argparse.Namespace, env: Any, options: dict[str, Any]) -> tuple[Demonstrations, bool]:
    """The demonstrations, and whether all have rewards: those without are still worth a look."""
    filled = []

    def zeros(observations: Any, actions: np.ndarray, *_: Any) -> np.ndarray:
        filled.append(len(actions))
        return np.zeros(len(actions))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "reward_fn is not used|Kept .* transitions")
        demos = load_demonstrations(
            args.sources,
            env,
            reward_fn=zeros,
            episode_end=args.episode_end,
            max_episode_steps=args.max_episode_steps,
            clip_actions=args.clip_actions,
            check_spaces=not args.no_check_spaces,
            **options,
        )
    return demos, not filled


def _spread(values: np.ndarray) -> str:
    return f"mean {values.mean():.6g}, from {values.min():.6g} to {values.max():.6g}"


def _report(demos: Demonstrations, has_rewards: bool, limit: int | None) -> list[str]:
    lengths, returns = demos.episode_lengths, demos.episode_returns
    terminated = demos.terminated[np.cumsum(lengths) - 1]
    lines = [
        f"Episodes     {demos.n_episodes:,}",
        f"Transitions  {len(demos):,}",
        f"Return       {_spread(returns) if has_rewards else 'unknown: rewards are missing, and need a reward_fn'}",
        f"Length       {_spread(lengths)}; the environment's step limit is {limit or 'not set'}",
        f"Ends         {terminated.sum():,} terminated, {(~terminated).sum():,} truncated",
        "",
        str(demos.report),
        "",
        f"{'Episode':>7}  {'Steps':>8}  {'Return':>12}  End",
    ]
    for number in range(min(MAX_ROWS, len(lengths))):
        value, end = (
            f"{returns[number]:.6g}" if has_rewards else "?",
            "terminated" if terminated[number] else "truncated",
        )
        lines.append(f"{number:>7}  {lengths[number]:>8}  {value:>12}  {end}")
    if len(lengths) > MAX_ROWS:
        lines.append(f"and {len(lengths) - MAX_ROWS:,} more")

    lines += ["", f"{'':<24}{'Data':>26}{'Environment':>26}{'On a bound':>12}{'Outside':>9}"]
    for key, space in arrays.parts(demos.observation_space).items():
        lines += _fit(arrays.label(key), arrays.parts(demos.states)[key], space)
    lines += _fit("action", demos.actions, demos.action_space)
    if isinstance(space := demos.action_space, spaces.Discrete):
        counts = np.bincount(demos.actions - space.start, minlength=int(space.n))
        shares = [f"{space.start + action}: {count / len(demos):.1%}" for action, count in enumerate(counts[:MAX_ROWS])]
        lines += ["", f"Actions taken  {', '.join(shares)}; {np.sum(counts == 0)} of {space.n} never"]
    steady = np.flatnonzero((demos.actions == demos.actions[0]).all(axis=0))
    lines += survey.never_varying([f"action[{number}]" for number in steady[:MAX_ROWS]])
    return lines


def _fit(what: str, values: np.ndarray, space: Any) -> list[str]:
    """One line for each component of a space, or one for all if there are many."""
    low, high = (np.broadcast_to(limit, space.shape) for limit in arrays.bounds(space))
    on_bound, outside = np.zeros(space.shape), np.zeros(space.shape)
    for rows in arrays.chunks(len(values), arrays.row_bytes(space)):
        on_bound += ((values[rows] == low) | (values[rows] == high)).sum(axis=0) / len(values)
        outside += ((values[rows] < low) | (values[rows] > high)).sum(axis=0) / len(values)
    least, most = np.asarray(values.min(axis=0)), np.asarray(values.max(axis=0))
    components: dict[str, Any] = {f"{what} {space.shape}" if low.size > 1 else what: ...}
    if 1 < low.size <= MAX_ROWS:
        components = {f"{what}{list(index)}": index for index in np.ndindex(space.shape)}
    return [
        f"{title:<24}{f'{least[at].min():.4g} to {most[at].max():.4g}':>26}"
        f"{f'{low[at].min():.4g} to {high[at].max():.4g}':>26}{on_bound[at].mean():>12.1%}{outside[at].mean():>9.1%}"
        for title, at in components.items()
    ]


def _plot(demos: Demonstrations, has_rewards: bool, figure: Any) -> None:
    returns, lengths, actions = (figure.add_subplot(1, 3, column) for column in (1, 2, 3))
    terminated = demos.terminated[demos.terminated | demos.truncated]
    for end, chosen in (("terminated", terminated), ("truncated", ~terminated)):
        lengths.plot(np.flatnonzero(chosen), demos.episode_lengths[chosen], "o", markersize=4, label=end)
        if has_rewards:
            returns.plot(np.flatnonzero(chosen), demos.episode_returns[chosen], "o", markersize=4)
    returns.set(xlabel="Episode", ylabel="Return" if has_rewards else "Return (no rewards in the data)")
    lengths.set(xlabel="Episode", ylabel="Steps")
    lengths.legend()
    components = demos.actions.reshape(len(demos), -1)[:, :10].T
    for number, values in enumerate(components):
        actions.hist(values, bins=40, histtype="step", label=f"action[{number}]")
    actions.set(xlabel="Action", ylabel="Transitions")
    actions.legend()
