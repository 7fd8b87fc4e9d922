"""Reading a state dict from a PyTorch or safetensors checkpoint, without running code from the file."""

import re
import warnings
from collections import OrderedDict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.serialization import safe_globals

from dgap_bench.utils.errors import UserError

CHECKPOINT_SUFFIXES = frozenset({".pth", ".pt", ".ckpt", ".bin", ".safetensors"})

# torch.compile and DataParallel insert these components, at any depth.
_WRAPPER_COMPONENT = re.compile(r"(?<![^.])(_orig_mod|module)\.")
# Buffers that a training wrapper saves beside the network: a loss's class weights, and weight averaging's counter.
_TRAINING_BUFFER = re.compile(r"(.*\.)?(\w*(loss|criterion)\w*\.(pos_)?weight|n_averaged)")


class _IgnoredObject:
    """Replaces a metadata object during unpickling, and discards its arguments and state."""

    def __init__(self, *args: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...


class _PlainMapping:
    """Replaces a subclass of dict with an OrderedDict, to which the restricted unpickler can add items."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


# The real types are never called: NumPy's constructors are not memory-safe on untrusted arguments.
_IGNORED_GLOBALS = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("PosixPath", "WindowsPath")),
    *(f"builtins.{name}" for name in ("bytes", "dict", "float", "int", "list", "range", "slice")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *("argparse.Namespace", "numpy.dtype", "numpy.ndarray", "types.SimpleNamespace"),
)
_MAPPING_GLOBALS = (
    "collections.defaultdict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_REPLACEMENTS: list[Any] = [(_IgnoredObject, name) for name in _IGNORED_GLOBALS]
_REPLACEMENTS += [(_PlainMapping, name) for name in _MAPPING_GLOBALS]


def is_safetensors(path: Path) -> bool:
    """Return whether `path` starts as a safetensors file does: an 8-byte length, then a JSON object."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of a safetensors file, or an empty dict for any other format."""
    if not is_safetensors(path):
        return {}
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def read_state_dict(path: Path, device: str = "cpu") -> dict[str, Tensor]:
    """Return the network's tensors in `path`, on `device`, with the keys' common prefix removed.

    The state dict is `model_state_dict` if that key exists, and otherwise the dict with the most tensors, at any depth.
    Raises UserError if the file is damaged, refers to code, or holds no state dict or several different ones.
    """
    content = _deserialize(path, device)
    if isinstance(content, dict):
        content = content.get("model_state_dict", content)
    candidates = {location: _normalize_keys(state) for location, state in _find_tensor_dicts(content).items()}
    location = max(candidates, key=lambda location: len(candidates[location]), default="")
    if not (state := candidates.get(location)):
        raise UserError(f"{path} holds no state dict")
    for other_location, other in candidates.items():
        if other is not state and other.keys() == state.keys() and not all(other[k].equal(state[k]) for k in state):
            cause = f"{path} holds different state dicts under {location!r} and {other_location!r}"
            raise UserError(f"{cause}; save the one to evaluate in its own file")
    return state


def _deserialize(path: Path, device: str) -> object:
    try:
        if is_safetensors(path):
            return {key: tensor.to(device) for key, tensor in load_file(path).items()}
        # torch.load gets a file object, because it infers the format from the suffix of a path.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"), safe_globals(_REPLACEMENTS):
            return torch.load(file, map_location=device, weights_only=True)
    except PermissionError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        refused_global = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"it refers to {refused_global[1]}" if refused_global else type(error).__name__
        if "zipfile format" in str(error):
            cause = "it is not in the zip format of PyTorch 1.6 and later, the only one that PyTorch loads safely"
        raise UserError(f"{path} is damaged, or holds more than PyTorch weights ({cause})") from error


def _find_tensor_dicts(content: object) -> dict[str, dict[str, Tensor]]:
    """Map the location of each dict nested in `content`, such as `model/ema`, to the tensors directly in it."""
    tensor_dicts, visited_ids, queue = {}, set(), deque([("", content)])
    while queue:
        location, value = queue.popleft()
        if isinstance(value, dict) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            tensor_dicts[location] = {str(key): item for key, item in value.items() if isinstance(item, Tensor)}
            queue.extend((f"{location}/{key}".removeprefix("/"), item) for key, item in value.items())
    return tensor_dicts


def _normalize_keys(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop training buffers, and remove wrapper components and the common prefix from the keys."""
    buffer_keys = {key for key, tensor in state.items() if _TRAINING_BUFFER.fullmatch(key) and tensor.numel() <= 2}
    state = {_WRAPPER_COMPONENT.sub("", key): tensor for key, tensor in state.items() if key not in buffer_keys}
    while all("." in key for key in state) and len({key.partition(".")[0] for key in state}) == 1:
        state = {key.partition(".")[2]: tensor for key, tensor in state.items()}
    return state
