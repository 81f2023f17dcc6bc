"""The command line. Its modules import NumPy only inside commands, so that --help starts quickly."""

from typing import NoReturn

import click

from segtool.cli.console import print_message, write_stdout_line
from segtool.cli.segment import create_method_command
from segtool.errors import UsageError, describe_error
from segtool.io.atomic import exit_immediately
from segtool.options import METHODS, MeasureOptions
from segtool.parallel import silence_libraries
from segtool.version import __version__

_HELP_WIDTH = 110
_SECTIONS = {
    "Methods": ("meanshift", "ncut"),
    "Baselines": ("kmeans", "dbscan", "felzenszwalb"),
    "Measurement": ("measure",),
    "Clustering of points": ("modes",),
    "Comparison and evaluation": ("compare", "evaluate"),
    "Review and export": ("report", "collect"),
    "Training": ("fit",),
}


class _SectionedGroup(click.Group):
    """Creates only the command that is run, to keep start-up fast."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.list_commands(ctx):
            return _load_command(cmd_name)
        self.commands = {name: _load_command(name) for name in self.list_commands(ctx)}  # Click suggests from these.
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, _load_command(name).get_short_help_str(_HELP_WIDTH)) for name in names])


def _load_command(name: str) -> click.Command:
    match name:
        case "collect":
            from segtool.cli.collect import collect

            return collect
        case "compare":
            from segtool.cli.tools import compare

            return compare
        case "evaluate":
            from segtool.cli.tools import evaluate

            return evaluate
        case "fit":
            from segtool.cli.fit import fit

            return fit
        case "modes":
            from segtool.cli.modes import modes

            return modes
        case "report":
            from segtool.cli.report import report

            return report
        case "measure":
            return create_method_command(MeasureOptions)
    return create_method_command(METHODS[name])


def _print_version(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested and not context.resilient_parsing:
        from segtool._kernels import BUILD

        write_stdout_line(f"segtool {__version__} ({BUILD} build)")
        context.exit()


@click.group(
    cls=_SectionedGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": _HELP_WIDTH},
    epilog="Exit status: 0 success; 1 at least one image failed; 2 usage error, nothing written; 130 interrupted.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and the compiled build in use.",
)
def segtool() -> None:
    """Segment images. Try: segtool meanshift photo.jpg"""


def run() -> NoReturn:
    silence_libraries()
    exit_immediately(_run_command())


def _run_command() -> int:
    """Run the command in `sys.argv`, print any error as one line, and return the exit status."""
    try:
        # On Windows, Click would expand a quoted glob, and so lose the subdirectory that the output mirrors.
        return segtool.main(prog_name="segtool", standalone_mode=False, windows_expand_args=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        print_message(f"segtool: {error.format_message()}")
        return 2
    except (click.Abort, KeyboardInterrupt):
        print_message("segtool: interrupted")
        return 130
    except Exception as error:
        path = getattr(error, "filename", None)
        print_message(f"segtool: {path}: {describe_error(error)}" if path else f"segtool: {describe_error(error)}")
        return 2 if isinstance(error, UsageError) else 1
