"""The syntax for a plugin's name with its parameters, such as `qt:bits=5`."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from dgap_bench.utils.errors import UserError

HUGGING_FACE_PREFIX = "hf:"
# `C:` or `\\?\C:` at the start of a path. In `q:bits=5`, the letter is a plugin's name.
_WINDOWS_DRIVE = re.compile(r"(\\\\[?.]\\)?[A-Za-z]:(?!\s*\w+\s*=|$)")


class PluginSpec(NamedTuple):
    """A plugin's `name`, or the path of its weights, and its `parameters`."""

    name: str
    parameters: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str) -> PluginSpec:
        """Parse `text`, of the form NAME or NAME:KEY=VALUE,KEY=VALUE. The values remain strings."""
        if os.path.isfile(text):  # noqa: PTH113 (unlike pathlib, this does not raise on a long name)
            return cls(text, {})
        # A Hugging Face name has its own colon, so its parameters follow a comma.
        drive = match[0] if (match := _WINDOWS_DRIVE.match(text)) else ""
        name, _, rest = text.removeprefix(drive).partition("," if text.startswith(HUGGING_FACE_PREFIX) else ":")
        parameters: dict[str, str] = {}
        for item in filter(None, rest.split(",")):
            key, equals, value = (part.strip() for part in item.partition("="))
            if not equals or key in parameters:
                raise UserError(f"cannot read {text!r}: write NAME:KEY=VALUE,KEY=VALUE, with each key once")
            parameters[key] = value
        return cls((drive + name).strip(), parameters)


def to_jsonable(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `parameters` with their values converted to JSON types."""
    return dict(to_jsonable_python(dict(parameters), fallback=lambda value: value.tolist()))


def format_parameters(parameters: Mapping[str, Any]) -> str:
    """Return `parameters` as KEY=VALUE,KEY=VALUE, sorted by key."""
    return ",".join(f"{key}={value}" for key, value in sorted(to_jsonable(parameters).items()))
