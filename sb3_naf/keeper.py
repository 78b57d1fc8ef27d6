"""Keeping a model and its journal in step: catching up when the journal is opened, and checkpoints after that."""

import os
import time
from copy import deepcopy
from typing import Any
from zipfile import BadZipFile

from sb3_naf.storage import checkpoints
from sb3_naf.storage.journal import Journal, layout_of
from sb3_naf.storage.migrations import MODEL_FORMAT, check_format

CHECKPOINT = "checkpoint.npz"


class Keeper:
    """
    Opens a journal, and gives a model the steps and the checkpoint that it has not seen yet.

    :param model: A ``QAlgorithm``
    """

    def __init__(self, model: Any, folder: str | os.PathLike):
        self.model = model
        self.journal = Journal(folder, layout_of(model.observation_space, model.action_space, model.n_envs))
        try:
            #: The steps that the journal held and the model had not seen.
            self.n_recovered = self._catch_up()
        except BaseException:
            self.journal.close()
            raise
        model.pilot.journal = self.journal
        self._saved_at, self._approved = -float("inf"), model.policy.approved

    def __enter__(self) -> "Keeper":
        return self

    def _catch_up(self) -> int:
        model, journal = self.model, self.journal
        # A model and its buffer are saved apart, so each remembers how far it has read.
        seen, buffered = (vars(part).get("journals", {}).get(journal.id, 0) for part in (model, model.replay_buffer))
        if journal.n_steps <= min(seen, buffered) and journal.id in model.journals:
            return 0
        state, covered = deepcopy(model.snapshot()), seen
        if (path := journal.folder / CHECKPOINT).exists():
            try:
                stored = checkpoints.read(path)
                check_format("checkpoint", stored["format"], MODEL_FORMAT)
                if stored["n_steps"] > seen or journal.id not in model.journals:
                    model.restore(stored["model"])
                    state, covered = stored["model"], stored["n_steps"]
            except (BadZipFile, EOFError, KeyError, RuntimeError, ValueError) as error:
                model.restore(state)
                raise ValueError(
                    f"{path} is damaged, or another model's ({error}). Build the model as the run that wrote it did, "
                    "or delete that file: the journal's steps are kept, and the model learns from them again."
                ) from error
        # The state has already counted the steps that it covers.
        for step in journal.steps(buffered, covered):
            model.pilot.keep(step)
        model.restore(state)
        for step in journal.steps(max(buffered, covered), journal.n_steps):
            model.pilot.keep(step)
        model.pilot.screen.end_runs()
        self._note_position()
        return max(journal.n_steps - seen, 0) * model.n_envs

    def _note_position(self) -> None:
        position = {self.journal.id: self.journal.n_steps}
        for part in (self.model, self.model.replay_buffer):
            part.journals = vars(part).get("journals", {}) | position

    def note_step(self) -> None:
        """Call after each step that the model has kept. It writes a checkpoint when one is due."""
        self._note_position()
        is_old = time.monotonic() - self._saved_at >= self.model.settings.checkpoint_interval
        if is_old or self.model.policy.approved is not self._approved:
            self.checkpoint()

    def checkpoint(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.policy.parameters()):
            return  # a model that has diverged must not replace the last good one
        content = {"format": MODEL_FORMAT, "n_steps": self.journal.n_steps, "model": self.model.snapshot()}
        checkpoints.write(content, self.journal.folder / CHECKPOINT)
        self._saved_at, self._approved = time.monotonic(), self.model.policy.approved

    def __exit__(self, *_: Any) -> None:
        try:
            self.checkpoint()
        finally:
            self.model.pilot.journal = None
            self.journal.close()
