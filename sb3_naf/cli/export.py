"""``sb3-naf export``: a saved model's policy as one ONNX file."""

import argparse
from pathlib import Path
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_zip_file

import sb3_naf.baselines  # noqa: F401  (its algorithms are looked up by name)
from sb3_naf.algorithm import QAlgorithm
from sb3_naf.cli.shared import user_errors


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-naf export", description="Write a policy that onnxruntime runs.")
    parser.add_argument("model", type=Path, help="a saved model that you trust: loading it runs code")
    parser.add_argument("output", type=Path, nargs="?", help="the file to write (default: the model's, with .onnx)")
    parser.add_argument("--algo", help="for a file of format 4 or earlier, which does not say: naf, nac, dqfd, ...")
    args = parser.parse_args(argv)
    output = args.output or args.model.with_suffix(".onnx")
    with user_errors(parser):
        if output.suffix == ".zip" or output.resolve() == args.model.resolve():
            raise ValueError(f"{output} is a model's name. Give the output one that ends in .onnx.")
        data = load_from_zip_file(args.model, device="cpu")[0] or {}
        algorithms: Any = {kind.__name__.lower(): kind for kind in QAlgorithm.__subclasses__()}
        name = data.get("algorithm") or args.algo
        if name is None or name.lower() not in algorithms:
            found = f"was saved by the class {name}, whose predict may be its own" if name else "names no algorithm"
            raise ValueError(f"{args.model} {found}. Call model.export in Python, or for an older file pass --algo.")
        # No transition is stored, and HER's buffer would need an environment.
        no_replay = {"buffer_size": 1, "replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {}}
        algorithms[name.lower()].load(args.model, device="cpu", **no_replay).export(output)
    print(f"Wrote {output}")
