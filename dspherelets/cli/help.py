"""A command's help, with its flags under headings and the most used ones first."""

import click

_OWN = "The method"
#: By the names of the options. One that is not listed stands under `_OWN`.
_HEADINGS = {
    "Most used": "manifold_dim variables sample_dims missing standardize outputs overwrite",
    _OWN: "",
    "The input": "group sample_axes select missing_value weights feature_weights outliers "
    "storage_options",
    "Testing": "holdout holdout_dim holdout_span folds random_state",
    "The cut, by default the recommended level": "level tolerance pieces max_error",
    "The output": "points noise levels figure output_storage_options as_json",
    "Running": "dry_run memory_limit workers processes cluster scheduler checkpoint_rows help",
}
_HEADING_OF = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}


class Grouped(click.Command):
    """A command with too many flags for one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                name = "help" if option.is_eager else str(option.name)
                groups[_HEADING_OF.get(name, _OWN)].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
