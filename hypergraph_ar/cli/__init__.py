"""The ``hypergraph-ar`` command. Commands import the heavy libraries only when they run."""

import gc
import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points

import typer

from hypergraph_ar.cli.plugins import check_not_shadowed, load_entry_point
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.logging import suppress_jit_warning

ENTRY_POINTS = "hypergraph_ar.commands"
_BUILTIN_COMMANDS = "demo inspect train evaluate predict explain export hypergraph prune"


def _create_application(arguments: Sequence[str]) -> typer.Typer:
    """Register the command that ``arguments`` start with, or else every command that loads."""
    names = _BUILTIN_COMMANDS.split()
    commands = [EntryPoint(name, f"{__name__}.{name}:run_command", ENTRY_POINTS) for name in names]
    commands += entry_points(group=ENTRY_POINTS)
    requested = [command for command in commands if command.name in arguments[:1]]
    application = typer.Typer(
        help="Recognize actions from skeletons with hypergraphs.",
        callback=lambda: None,  # Keeps a single command a subcommand.
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    failures: dict[str, list[str]] = {}
    for command in requested or commands:
        try:
            application.command(command.name)(load_entry_point(command))
        except InputError as error:
            if requested:
                raise
            failures.setdefault(str(error), []).append(command.name)
    for cause, names in failures.items():
        print(f"Unavailable commands: {', '.join(names)}. {cause}", file=sys.stderr)
    return application


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler()
    loggers = [logging.getLogger(name) for name in ("hypergraph_ar", "benchmarks")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _escape_unencodable_output() -> None:
    """Print an escape sequence for each character that the output's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _dispatch_command(arguments: Sequence[str]) -> None:
    try:
        with _log_to_stderr(), suppress_jit_warning():
            _create_application(arguments)(arguments, prog_name="hypergraph-ar")
    except ImportError as error:  # Models and their dependencies are imported on first use.
        if error.name:
            check_not_shadowed(error.name)
        raise


def main(arguments: Sequence[object] | None = None) -> int:
    """Run a command and return its exit status."""
    if arguments is None:
        # The libraries create a million long-lived objects, so a full collection takes seconds.
        gc.set_threshold(100_000, 50, 100)
    _escape_unencodable_output()
    try:
        _dispatch_command(sys.argv[1:] if arguments is None else list(map(str, arguments)))
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0
