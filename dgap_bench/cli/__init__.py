"""The `dgap-bench` command line. Each command is one thin module, which imports torch only when it runs."""

import atexit
import gc
import importlib
import logging
import pkgutil
import sys
import traceback
from collections import Counter
from typing import Any

import click

from dgap_bench.utils.errors import PluginError, UserError, format_error, log, make_unknown_name_error
lazy from dgap_bench.plugins.registry import get_origins


class CliUsageError(click.ClickException):
    """Invalid input from the user, printed as one line without click's usage text."""

    exit_code = 2


def _set_log_level(context: click.Context, option: click.Parameter, debug: bool) -> None:
    if debug or context.parent is None:  # a subcommand without --debug keeps its parent's level
        log.setLevel(logging.DEBUG if debug else logging.INFO)


_DEBUG_OPTION = click.Option(
    ["--debug"], is_flag=True, is_eager=True, expose_value=False, callback=_set_log_level, help="Print tracebacks."
)


class CommandGroup(click.Group):
    """Has one command per public module of this package (the first that it defines), and prints errors as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names, without importing their modules."""
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return [name.replace("_", "-") for name in names if not name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        """Import and return the command named `cmd_name`."""
        if cmd_name not in self.list_commands(ctx):
            raise make_unknown_name_error("command", cmd_name, self.list_commands(ctx))
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command = next(value for value in vars(module).values() if isinstance(value, click.Command))
        command.name = cmd_name
        _add_debug_option(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Return the name, the command and the arguments that `args` select, after rejecting repeated options."""
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _reject_repeated_options(command, arguments, ctx)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command with logging to stderr, and convert any exception to a one-line error."""
        log.addHandler(handler := logging.StreamHandler())
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit, click.exceptions.NoArgsIsHelpError, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            log.debug("The command failed:", exc_info=True)
            raise _convert_error(error) from error
        finally:
            log.removeHandler(handler)


def _add_debug_option(command: click.Command) -> None:
    if _DEBUG_OPTION not in command.params:
        command.params.append(_DEBUG_OPTION)
    for subcommand in getattr(command, "commands", {}).values():
        _add_debug_option(subcommand)


def _reject_repeated_options(command: click.Command, arguments: list[str], parent: click.Context) -> None:
    """Raise `UserError` if `arguments` repeat a single-valued option, of which click would keep only the last."""
    context = click.Context(command, parent)
    _, remaining, parameters = command.make_parser(context).parse_args(arguments.copy())
    for parameter, count in Counter(parameters).items():
        if count > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_bool_flag):
            raise UserError(f"{'/'.join(parameter.opts)} is given {count} times, but takes one value")
    if isinstance(command, click.Group) and remaining and (subcommand := command.get_command(context, remaining[0])):
        _reject_repeated_options(subcommand, remaining[1:], context)


def _convert_error(error: Exception) -> click.ClickException:
    """Return the one-line form of `error`, with exit code 2 for invalid input and 1 otherwise."""
    if isinstance(error, click.UsageError):
        return CliUsageError(" ".join(error.format_message().split()))
    if isinstance(error, UserError):
        return CliUsageError(format_error(error))
    if isinstance(error, click.ClickException):
        return click.ClickException(error.message)
    if isinstance(error, PluginError | OSError):
        return click.ClickException(format_error(error))
    modules = set()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # A hook with a wrong signature has no frame of its own, but the plugin is its caller's `self`.
        modules |= {frame.f_globals.get("__name__"), type(frame.f_locals.get("self")).__module__}
    origins = get_origins() if sys.modules.get("torch") else ()  # without torch, no plugin is loaded
    causes = (f"error in the plugin {origin}" for origin in origins if origin.module in modules)
    cause = next(causes, "internal error of dgap-bench, not of your input or a plugin")
    return click.ClickException(f"{cause}: {format_error(error)}. Repeat with --debug for the traceback.")


def _skip_final_garbage_collection() -> None:
    if "triton" not in sys.modules:  # it would list its objects as leaks
        gc.freeze()


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dgap-bench")
def main() -> None:
    """Benchmark adversarial defenses for audio deepfake detectors."""
    # torch and ART create a million objects, which the garbage collector would traverse many times, and again on exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_garbage_collection)


main.params.append(_DEBUG_OPTION)
