"""A command's --help, with its options grouped by purpose."""

import click

_DEFAULT_GROUP = "Method parameters"  # This group has every option that is not listed in another.
_GROUPS = {
    "Segmentation": (
        *("--scene", "--object-size", "--detector", "--polarity"),
        *("--bandwidth", "--segments", "--min-size", "--max-size"),
        *("--markers", "--point"),
    ),
    "Measurement": ("--labels", "--pixel-size", "--min-area", "--max-area", "--exclude-border"),
    "Output": ("--output", "--write", "--paint", "--label-format", "--polygon-format", "--simplify", "--force"),
    "Input": ("--bands", "--show-bands", "--nodata", "--mask", "--crop", "--frame", "--axes", "--alpha", "--recursive"),
    _DEFAULT_GROUP: (),
    "Batches": ("--resume", "--dry-run", "--jobs", "--scheduler", "--tile-size"),
    "Messages": ("--quiet", "--verbose", "--json", "--help"),
}


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        records = {max(option.opts, key=len): record for option in options if (record := option.get_help_record(ctx))}
        groups = {title: [records.pop(name) for name in names if name in records] for title, names in _GROUPS.items()}
        groups[_DEFAULT_GROUP] = list(records.values())
        for title, members in groups.items():
            if members:
                with formatter.section(title):
                    formatter.write_dl(members)
