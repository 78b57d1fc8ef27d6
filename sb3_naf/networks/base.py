"""What a policy and its Q-networks share as SB3 models that can be saved alone."""

from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_naf.storage.files import save_tensors
from sb3_naf.storage.migrations import migrated_weights


class SavedAlone(BasePolicy):
    """SB3's ``BasePolicy``, whose file also holds the settings that acting needs, and is never half written."""

    def _configured_tensors(self) -> dict[str, th.Tensor]:
        """They are settings, so no state dict has them for tools to average. The model's own file does."""
        names = "exploration_std", "temperature", "epsilon"
        return {path: buffer for path, buffer in self.named_buffers() if path.count(".") < 2 and path.endswith(names)}

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        configured, state_dict = self._configured_tensors(), migrated_weights(state_dict, self.state_dict())
        result = super().load_state_dict({k: v for k, v in state_dict.items() if k not in configured}, *args, **kwargs)
        for name in configured.keys() & state_dict.keys():
            configured[name].copy_(state_dict[name])
        return result

    def save(self, path: str | Path) -> None:
        """Save this alone. The file is replaced whole or not at all."""
        tensors = {**self.state_dict(), **self._configured_tensors()}
        save_tensors({"state_dict": tensors, "data": self._get_constructor_parameters()}, path)
