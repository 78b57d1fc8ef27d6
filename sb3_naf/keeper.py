"""Keeping a model and its journal in step: catching up when the journal is opened, and checkpoints after that."""

import os
import time
import zlib
from copy import deepcopy
from typing import Any
from zipfile import BadZipFile

from sb3_naf.storage import checkpoints
from sb3_naf.storage.journal import Journal, layout_of
from sb3_naf.storage.migrations import MODEL_FORMAT, check_format

CHECKPOINT = "checkpoint.npz"


class Keeper:
    """
    Opens a journal, and gives a model the checkpoint and the steps behind it. ``catch_up`` then gives it the rest.

    :param model: A ``QAlgorithm``
    """

    def __init__(self, model: Any, folder: str | os.PathLike):
        self.model = model
        self.journal = Journal(folder, layout_of(model.observation_space, model.action_space, model.n_envs))
        self._n_seen = self._position(model)
        self._saved_at, self._approved = -float("inf"), None
        demos = model.demonstrations
        # Tells a script that starts again from one that has trained a new model.
        self._origin = None if demos is None else zlib.crc32(demos.rewards.tobytes() + demos.actions.tobytes())
        try:
            self._resume()
        except BaseException:
            self.journal.close()
            raise

    def __enter__(self) -> "Keeper":
        return self

    def _position(self, part: Any) -> int:
        """A model and its buffer are saved apart, so each remembers how far it has read."""
        return vars(part).get("journals", {}).get(self.journal.id, 0)

    def _move(self, n_steps: int) -> None:
        for part in (self.model, self.model.replay_buffer):
            part.journals = vars(part).get("journals", {}) | {self.journal.id: n_steps}

    def _resume(self) -> None:
        model, covered = self.model, self._n_seen
        state = deepcopy(model.snapshot())
        if (path := self.journal.folder / CHECKPOINT).exists():
            try:
                stored = checkpoints.read(path)
                check_format("checkpoint", stored["format"], MODEL_FORMAT)
                if self._takes(stored):
                    if stored["history"] != model.history:
                        raise ValueError(f"it has history={stored['history']}")
                    model.restore(stored["model"])
                    state, covered = stored["model"], stored["n_steps"]
                elif self.journal.id not in model.journals:
                    path.replace(path.with_stem(f"replaced_at_{stored['n_steps']}_steps"))
            except (BadZipFile, EOFError, KeyError, RuntimeError, ValueError) as error:
                model.restore(state)
                cause = "its networks have other shapes" if isinstance(error, RuntimeError) else error
                raise ValueError(
                    f"{path} is damaged, or another model's: {cause}. Build the model as the run that wrote it did, "
                    "or delete that file: the journal's steps are kept, and the model learns from them again."
                ) from error
        if (buffered := self._position(model.replay_buffer)) < covered:
            for step in self.journal.steps(buffered, covered):
                model.pilot.keep(step)
            model.restore(state)  # which has counted those steps already
        self._move(max(buffered, covered))

    def _takes(self, stored: dict[str, Any]) -> bool:
        """Whether a checkpoint is this model's own future. If not, it would throw the model's training away."""
        if self.journal.id in self.model.journals:
            return stored["n_steps"] > self._n_seen
        is_further = stored["model"]["parts"]["progress"]["n_updates"] >= self.model.progress.n_updates
        return is_further and self._origin in (None, stored["origin"])

    def catch_up(self) -> int:
        """Learn from the steps after the checkpoint, and start to write. Returns how many the model had not seen."""
        model, journal = self.model, self.journal
        for step in journal.steps(self._position(model), journal.n_steps):
            model.pilot.keep(step)
            self._move(self._position(model) + 1)
            if n_updates := model.pilot.updates_due(model.progress.n_steps, step):
                model.learner.update(n_updates, model.lr_schedule(1.0))
        model.pilot.screen.end_runs()
        self._move(journal.n_steps)
        model.pilot.journal = journal
        self.checkpoint()
        return max(journal.n_steps - self._n_seen, 0) * model.n_envs

    def note_step(self) -> None:
        """Call after each step that the model has kept. It writes a checkpoint when one is due."""
        self._move(self.journal.n_steps)
        is_old = time.monotonic() - self._saved_at >= self.model.settings.checkpoint_interval
        if is_old or self.model.policy.approved is not self._approved:
            self.checkpoint()

    def checkpoint(self) -> None:
        model = self.model
        if not all(parameter.isfinite().all() for parameter in model.policy.parameters()):
            return  # a model that has diverged must not replace the last good one
        about = {"format": MODEL_FORMAT, "n_steps": self._position(model), "history": model.history}
        content = {**about, "origin": self._origin, "model": model.snapshot()}
        checkpoints.write(content, self.journal.folder / CHECKPOINT)
        self._saved_at, self._approved = time.monotonic(), model.policy.approved

    def __exit__(self, *_: Any) -> None:
        try:
            self.checkpoint()
        finally:
            self.model.pilot.journal = None
            self.journal.close()
