"""Open new rows as a fit's input was opened."""

from dataclasses import replace
from typing import Any

from dspherelets.locations.paths import Options
from dspherelets.sources import Selection, Source, open_source
from dspherelets.sources.selecting.conditions import conditions_of, shown
from dspherelets.store.fits.record import Record

#: The fields of `Selection` that only a fit takes.
FIT_ONLY = ("feature_weights", "label", "n_files", "use_coords")


def selection_for(record: Record, given: Selection) -> Selection:
    """Return a selection for new rows, in which the fit's marks of missing values hold."""
    if given.missing_value is not None:
        return given
    return replace(given, missing_value=record.settings.get("missing_value"))


def open_for_job(
    record: Record, data: Any, selection: Selection, options: Options, *, adding: bool = False
) -> Source:
    """Open new rows, with a notice of the fit's conditions that they are spared."""
    fit = record.inputs[0].layout
    source = open_source(data, selection, like=fit, adding=adding, storage_options=options)
    applied = {*source.layout.row_select, *source.layout.part_select, *(selection.select or ())}
    conditions = conditions_of({**fit.row_select, **fit.part_select})
    dropped = [shown(name, c) for name, c in conditions.items() if name not in applied]
    if dropped and selection.select != {}:
        source.notices.append(
            f"The fit kept only rows with {' and '.join(dropped)}, which is not applied to "
            "this input. To leave out rows here too, pass `select`."
        )
    return source
