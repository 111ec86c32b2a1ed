"""`dspherelets info`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click

from dspherelets.cli import options
from dspherelets.exceptions import SettingError

#: The order of the CSV's leading columns. A fit has only some of them.
_KEYS = ("manifold_dim", "split", "fold", "level", "kind")


@click.command()
@click.argument("store")
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print only the table of errors, as CSV.")
@click.option("--latex", is_flag=True, help="Print only the table of errors, as LaTeX.")
@options.storage_options
def info(store: str, as_json: bool, as_csv: bool, latex: bool, storage_options: Any) -> None:
    """Print how a result was made, and what it found."""
    from dspherelets.cli.printing import print_record
    from dspherelets.store.folder import Folder
    from dspherelets.store.integrity import check_result
    from dspherelets.store.tables import naming_damage, read_table

    if as_json + as_csv + latex > 1:
        raise SettingError("--json, --csv and --latex each choose a format; give only one.")
    folder = Folder(store, storage_options)
    header = check_result(folder)
    command = header["dspherelets"]
    if (as_csv or latex) and command not in ("fit", "study"):
        raise SettingError(
            f"{folder.name} is a result of `{command}`, and only `fit` and `study` "
            f"make a table of errors. Leave out --{'csv' if as_csv else 'latex'}."
        )
    with naming_damage(folder):
        if as_csv:
            _print_csv(header, read_table(folder, "errors"))
        elif latex:
            _print_latex(folder, header)
        elif (print_findings := _findings(folder, header)) is None:
            print_record(header, as_json=as_json)
        else:
            if not as_json:
                print_record(header, as_json=False)
                click.echo()
            print_findings(as_json=as_json)


def _findings(folder: Any, header: Mapping[str, Any]) -> Callable[..., None] | None:
    """Return what prints a result as its own command did, or None if that printed the record."""
    from dspherelets.cli.mixture import print_mixture
    from dspherelets.cli.study import print_study
    from dspherelets.cli.summary import print_fit
    from dspherelets.store.fits.storage import read_errors
    from dspherelets.store.tables import read_table

    if header["dspherelets"] == "mixture":
        from dspherelets.methods.mixture.posterior import Posterior

        return partial(print_mixture, Posterior.read(folder))
    if header["dspherelets"] == "fit":
        return partial(print_fit, *read_errors(folder))
    is_study = header["dspherelets"] == "study"
    return partial(print_study, header, read_table(folder, "errors")) if is_study else None


def _print_latex(folder: Any, header: dict[str, Any]) -> None:
    """Print the table that the result's own command printed."""
    from dspherelets.cli.latex import latex_table
    from dspherelets.methods import folds
    from dspherelets.model import findings
    from dspherelets.store.fits.storage import read_errors
    from dspherelets.store.tables import read_table

    if header["dspherelets"] == "study":
        errors = read_table(folder, "errors")
        title, columns = folds.title(header, errors), folds.summary(errors)
    else:
        record, levels = read_errors(folder)
        title, columns = findings.title(record), findings.level_table(record, levels)
    click.echo(latex_table(f"{title}.", columns))


def _print_csv(header: dict[str, Any], errors: Mapping[str, Any]) -> None:
    """Print a line for each level and kind. No name from the data is in it to become a formula."""
    from dspherelets.store.fits.record import Record
    from dspherelets.store.tables import as_dataset

    table = as_dataset(errors)
    table = table[sorted(table.data_vars)]
    if header["dspherelets"] == "fit":
        table["recommended"] = table.level == Record(header).findings.recommended_level
    frame = table.to_dataframe([key for key in _KEYS if key in table.dims])
    click.echo(frame.to_csv(lineterminator="\n"), nl=False)
