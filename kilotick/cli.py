"""The `kilotick` command."""

import sys
from typing import Annotated

import typer

from kilotick.commands import (
    bringup,
    demo,
    diagnosis,
    finetune,
    improve,
    learn,
    logs,
    operate,
    robots,
    sweep,
    verify,
)
from kilotick.imports import InstallError, check_unshadowed, explained

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    robots.init,
    robots.check,
    learn.train,
    learn.eval_,
    learn.export,
    learn.inspect,
    diagnosis.diagnose,
    diagnosis.selftest,
    sweep.sweep,
    robots.emulate,
    bringup.scan,
    bringup.calibrate,
    bringup.doctor,
    operate.run,
    operate.latency,
    verify.hil,
    verify.replay,
    logs.report,
    logs.convert,
    improve.identify,
    finetune.finetune,
    improve.compare,
):
    app.command(command.__name__.rstrip("_"))(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kilotick {version('kilotick')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train a robot's policy in simulation, then run it over serial at a fixed rate.

    Exit status: 0 done, 1 a verdict failed or a fault stopped the robot, 2 input refused.
    """


def main() -> None:
    try:
        check_unshadowed("training")
        from firmware_bridge.errors import Fault, Refusal

        try:
            with explained():
                app()
        except Fault as fault:
            _exit(1, fault)
        except Refusal as refusal:
            _exit(2, refusal)
    except (InstallError, OSError) as error:
        _exit(2, error)


def _exit(status: int, cause: Exception) -> None:
    print(f"kilotick: {cause}", file=sys.stderr)
    sys.exit(status)
