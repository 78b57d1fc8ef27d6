"""Finds a log's header, and which of its columns holds what."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

#: Each role, which is also its default column name, with the other names that are taken for it.
ROLES = {
    "obs": ("observation", "observations"),
    "action": ("actions", "act", "acts"),
    "reward": ("rewards", "rew", "rews"),
    "next_obs": ("next_observation", "next_observations"),
    "episode": ("episode_id",),
    "step": ("timestep",),
    "terminated": ("terminal", "terminals", "terminations"),
    "truncated": ("timeout", "timeouts", "truncations"),
    "done": ("dones",),
}
VECTOR_ROLES = ("obs", "next_obs", "action")

#: Positions in the header by role and by key; the key is None except in Dict observations.
Layout = dict[tuple[str, str | None], list[int]]


def find_layout(
    rows: list[list[str]], keys: list[str | None], columns: Mapping[str, Any], name: str
) -> tuple[int, Layout]:
    """
    The first row that names the observations and the actions, and its layout.

    :param rows: The rows that may be the header
    :param keys: The keys of the observation space
    :param columns: The user's own column names, by role
    :param name: The source's name
    """
    if unknown := set(columns) - set(ROLES):
        raise ValueError(f"columns has the unknown keys {sorted(unknown)}. Its keys are {list(ROLES)}.")
    problems = []
    for number, header in enumerate(rows):
        try:
            return number, _layout(header, keys, columns)
        except LookupError as error:
            problems.append(error.args[0])
    likeliest = max(range(len(rows)), key=lambda number: sum(cell[:1].isalpha() for cell in rows[number]))
    header = [cell[:40] for cell in rows[likeliest][:30] if cell]
    raise ValueError(
        f"{name}: {problems[likeliest]}. The header seems to be {header}. "
        "Name your own columns with columns={'obs': [...], 'action': [...], 'reward': ...}. "
        "If that header is garbled, save it in UTF-8, with commas between cells and no stray quotes."
    )


def _words(title: str) -> tuple[str, ...]:
    """The same for ``obs_0``, ``Obs 0`` and ``OBS[0]``."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", str(title).casefold()))


def _layout(header: list[str], keys: list[str | None], columns: Mapping[str, Any]) -> Layout:
    layout, words = {}, [_words(title) for title in header]
    for role in ROLES:
        for key in keys if role.endswith("obs") else [None]:
            titles = columns.get(role)
            if key is not None and titles is not None:
                if not isinstance(titles, Mapping) or key not in titles:
                    raise ValueError(f"columns[{role!r}] must be a dict with a list of names for each of {keys}.")
                titles = titles[key]
            if role not in columns:
                found = _default_columns(words, role, key)
            else:
                found = _named_columns(header, words, [titles] if isinstance(titles, str) else titles or [])
            if len(found) > 1 and role not in VECTOR_ROLES:
                raise LookupError(f"more than one column is the {role}")
            if found:
                layout[role, key] = found
            elif role in ("obs", "action") or any(other == role for other, _ in layout):
                raise LookupError(f"there is no column {role}_{f'{key}_' if key else ''}0")
    return layout


def _named_columns(header: list[str], words: list[tuple[str, ...]], titles: Sequence[str]) -> list[int]:
    found = []
    for title in titles:
        exact = [column for column, other in enumerate(header) if other == title]
        matches = exact or [column for column, other in enumerate(words) if other == _words(title)]
        if len(matches) != 1:
            raise LookupError(f"there is {'more than one' if matches else 'no'} column {title!r}")
        found += matches
    return found


def _default_columns(words: list[tuple[str, ...]], role: str, key: str | None) -> list[int]:
    stems = {_words(f"{stem} {key or ''}") for stem in (role, *ROLES[role])}
    plain = [column for column, title in enumerate(words) if title in stems]
    numbered = sorted(
        (int(title[-1]), column)
        for column, title in enumerate(words)
        if role in VECTOR_ROLES and title[:-1] in stems and title[-1].isdigit()
    )
    if len(plain) + bool(numbered) > 1:
        raise LookupError(f"more than one column is the {role}")
    numbers = [number for number, _ in numbered]
    if numbers not in (list(range(len(numbers))), list(range(1, len(numbers) + 1))):
        raise LookupError(f"the {role} columns are numbered {numbers}, with one missing or repeated")
    return plain or [column for _, column in numbered]
