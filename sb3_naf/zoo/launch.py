"""Running one of rl-zoo's scripts as a subcommand of ours."""

import importlib
import sys

from sb3_naf.zoo import register


def launch(command: str, argv: list[str]) -> None:
    """
    :param command: ``"train"`` or ``"enjoy"``
    :param argv: The zoo's flags
    """
    program = f"sb3-naf {command}"
    try:
        register()
        script = getattr(importlib.import_module(f"rl_zoo3.{command}"), command)
    except ModuleNotFoundError as error:
        remedy = "" if error.name == "rl_zoo3" else '. Install the zoo extra: pip install ".[zoo]"'
        sys.exit(f"{program}: error: {error}{remedy}")
    # Left out, it would be the zoo's default, PPO.
    if not any(flag.startswith(("--al", "--help")) or flag == "-h" for flag in argv):
        sys.exit(f"{program}: error: pass --algo naf for Box actions, or --algo nac for discrete ones")
    # The zoo's scripts take no arguments: they read sys.argv.
    own_argv, sys.argv = sys.argv, [program, *argv]
    try:
        script()
    finally:
        sys.argv = own_argv
