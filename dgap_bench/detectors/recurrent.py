"""Input gradients through recurrent layers on CUDA, where cuDNN has no backward pass in eval mode."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

RECURRENT_FUNCTIONS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def get_dropout_index(args: Sequence[Any]) -> int:
    """Return the index of `dropout` in the arguments of a recurrent function. `train` is the next argument."""
    is_packed = isinstance(args[1], Tensor) and not args[1].is_floating_point()  # args[1] is then `batch_sizes`
    return 6 if is_packed else 5


class RecurrentBackwardMode(TorchFunctionMode):
    """Run eval-mode recurrent layers with `train=True, dropout=0`, which computes the same function.

    It modifies no module, so it is thread-safe and also covers a layer in the closure of a registered function.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in RECURRENT_FUNCTIONS and not kwargs and not args[(index := get_dropout_index(args)) + 1]:
            args = (*args[:index], 0.0, True, *args[index + 2 :])
        return func(*args, **(kwargs or {}))
