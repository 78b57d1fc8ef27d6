"""The ``demonstrations`` setting: from the command line or a settings file to ``Demonstrations``."""

import ast
import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from rl_zoo3.utils import StoreDict
from stable_baselines3.common.vec_env import VecEnv

from sb3_naf.demonstrations import Demonstrations, load_demonstrations

PREFIX = "demonstrations:"


class StoreSettings(StoreDict):
    """The zoo's ``-params``, which runs each value as Python, except that demonstrations are only parsed."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        named = [value for value in values if value.startswith(PREFIX) and self.dest == "hyperparams"]
        if len(named) > 1:
            parser.error("demonstrations is given twice. Pass one list: \"demonstrations:['first', 'second']\"")
        super().__call__(parser, namespace, [value for value in values if value not in named], option_string)
        for value in named:
            if value == PREFIX:
                parser.error("demonstrations is empty. Write demonstrations:PATH, with no space.")
            namespace.hyperparams["demonstrations"] = _parse(value.removeprefix(PREFIX))


def _parse(text: str) -> Any:
    """None, or a quoted string, list or dict of literals. Anything else, ``2024`` included, is a path."""
    if text == "None" or text[0] in "'\"[{":
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            pass
    return text


def read(setting: Any, env: VecEnv) -> Demonstrations:
    """
    :param setting: A source, or a mapping with ``source`` and other arguments of ``load_demonstrations``
    :param env: The training environment
    """
    if isinstance(setting, Mapping) and "source" in setting:
        return load_demonstrations(env=env, **setting)
    return load_demonstrations(setting, env)


def is_reference(setting: Any) -> bool:
    """Whether the setting only names the data. A settings file in Python can hold the data itself."""
    try:
        json.dumps(setting, default=os.fspath)
    except TypeError:
        return False
    return True
