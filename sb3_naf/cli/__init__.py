"""The ``sb3-naf`` command: hands the arguments to the module of a subcommand."""

import argparse
import importlib
import sys

COMMANDS = {
    "train": ("sb3_naf.zoo.train", "train with rl-zoo (its flags, with --algo naf, nac or a baseline)"),
    "enjoy": ("sb3_naf.zoo.enjoy", "run a model that rl-zoo trained"),
    "record": ("sb3_naf.cli.record", "record demonstrations from a saved model or the keyboard"),
    "inspect": ("sb3_naf.cli.inspect", "describe a raw log, or demonstrations and how they fit an environment"),
    "export": ("sb3_naf.cli.export", "write a saved model's policy as one ONNX file"),
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="sb3-naf", epilog="Run 'sb3-naf COMMAND --help' for a command's flags.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, _ = COMMANDS[parser.parse_args(argv[:1]).command]
    importlib.import_module(module).main(argv[1:])
