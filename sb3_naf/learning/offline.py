"""The offline phase: updates on the demonstrations alone, on a clock of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.callbacks import tqdm
from stable_baselines3.common.logger import Logger


@dataclass
class OfflinePhase:
    """
    A phase that can be stopped and resumed.

    :param total: Its length in updates
    :param done: How many of them have been made
    :param scheduled: Whether they move the schedules, as those of ``pretrain`` do
    """

    total: int = 0
    done: int = 0
    scheduled: bool = False

    @property
    def pending(self) -> int:
        return self.total - self.done

    @property
    def progress_remaining(self) -> float:
        return 1 - self.done / max(self.total, 1) if self.scheduled else 1.0

    def run(
        self, update: Callable[[], None], go_on: Callable[[], bool], log: Callable[[], None], interval: int, bar: bool
    ) -> None:
        """
        Make the pending updates.

        :param update: Makes one, and counts it in ``done``
        :param go_on: Asked after each
        :param log: Called every ``interval`` updates, and after the last
        :param bar: Show a progress bar
        """
        shown = tqdm(total=self.total, initial=self.done, desc="offline") if bar and self.pending else None
        try:
            goes_on = True
            while self.pending and goes_on:
                update()
                if shown is not None:
                    shown.update()
                goes_on = go_on()
                if self.done % interval == 0 or not self.pending or not goes_on:
                    log()
        finally:
            if shown is not None:
                shown.refresh()
                shown.close()

    def dump(self, logger: Logger) -> None:
        logger.record("time/offline_updates", self.done, exclude="tensorboard")
        logger.dump(self.done)


class PretrainingView:
    """
    A model as the callbacks of ``pretrain`` see it: its clock counts the phase's updates, and all else is the model's.
    The model's own clock stands still, so a checkpoint cannot pass updates off as steps of the machine.
    """

    def __init__(self, model: Any, phase: OfflinePhase):
        vars(self).update(_model=model, _phase=phase)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_model"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._model)

    @property
    def num_timesteps(self) -> int:
        return self._phase.done

    @property
    def _total_timesteps(self) -> int:
        return self._phase.total

    @property
    def _current_progress_remaining(self) -> float:
        return self._phase.progress_remaining

    def dump_logs(self) -> None:
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self._phase.dump(self.logger)
