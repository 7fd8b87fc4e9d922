"""The errors that the command line shows as one line, and the logger of the package."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy from pydantic import ValidationError

log = logging.getLogger("dgap_bench")


class UserError(ValueError):
    """Invalid user input. The message names the file or option, the cause and the valid choices."""


class PluginError(RuntimeError):
    """A plugin violated its contract. In a run, only that plugin's cells fail."""


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """Return the error for a `name` of some `kind`, such as "defense", that is not among `choices`."""
    return UserError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or '(there are none)'}")


def format_error(error: BaseException) -> str:
    """Format `error` as a single line, with no terminal control codes."""
    text = " ".join("".join(char if char.isprintable() else " " for char in str(error)).split())
    is_self_explanatory = isinstance(error, UserError | PluginError) or type(error) is OSError
    return text if is_self_explanatory else f"{type(error).__name__}: {text}"


def format_validation_error(error: ValidationError) -> str:
    """Format the first violation in `error` as `location = value: cause`."""
    violation = error.errors()[0]
    location = ".".join(map(str, violation["loc"]))
    if location and isinstance(violation["input"], str | int | float):
        location += f" = {violation['input']!r:.80}"
    cause = violation["msg"].removeprefix("Value error, ")
    return f"{location}: {cause}" if location else cause


@contextmanager
def convert_validation_error(subject: object) -> Iterator[None]:
    """Raise a `ValidationError` of the block as a `UserError` whose message starts with `subject`."""
    try:
        yield
    except ValidationError as error:
        raise UserError(f"{subject}: {format_validation_error(error)}") from error


def describe_shape(value: object) -> str:
    """Describe `value` for an error message: its shape if it is a tensor, and otherwise its type."""
    type_name = type(value).__name__
    return f"shape {tuple(value.shape)}" if type_name == "Tensor" and hasattr(value, "shape") else f"a {type_name}"
