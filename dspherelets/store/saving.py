"""Write tables that were fitted in memory as a result of their own."""

from collections.abc import Callable, Mapping

from dspherelets.exceptions import StoreError
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header
from dspherelets.store.output import Output, open_output
from dspherelets.store.tables import Table

_OF_THE_STORE = ("arrays", "format_version", "groups", "job", "replaces", "status")


def save_tables(
    folder: Folder,
    header: Header,
    groups: Mapping[str, Table],
    is_saved: Callable[[], bool],
    *,
    overwrite: bool,
    write_more: Callable[[Output], None] = lambda _: None,
) -> None:
    """Write a result without per-row outputs. `is_saved` says if the one there is the same."""
    header = {name: value for name, value in header.items() if name not in _OF_THE_STORE}
    header["settings"] = header["settings"] | {"points": False}
    with open_output(folder, header, overwrite=overwrite) as output:
        if output:
            for name, table in groups.items():
                output.write_table(name, table)
            write_more(output)
            output.finish(header)
        # Rows that were fitted in memory have no fingerprint to tell two results apart.
        elif not is_saved():
            raise StoreError(
                f"{folder.name} holds another {header['dspherelets']}. "
                "Pass `overwrite=True` to replace it, or choose another output."
            )
