"""A fit's table and findings, as the commands print them."""

from dspherelets.arrays import values_of
from dspherelets.cli.printing import print_json, print_table, print_text, public_header
from dspherelets.model import findings
from dspherelets.store.fits.groups import errors_table
from dspherelets.store.fits.parts import LevelErrors
from dspherelets.store.fits.record import Record


def print_fit(record: Record, errors: LevelErrors, *, as_json: bool) -> None:
    """Print the error at each level, spheres beside planes, then the verdict and the warnings."""
    if as_json:
        table = dict(sorted(values_of(errors_table(errors)).items()))
        print_json(public_header(record.header) | {"errors": table})
        return
    columns = findings.level_table(record, errors)
    print_table(findings.title(record), list(columns), zip(*columns.values(), strict=True))
    verdict = f"Verdict: {record.findings.verdict}. " if record.findings.verdict else ""
    warnings = [f"Warning: {text}" for text in record.warnings]
    print_text(verdict + findings.advice(record), *findings.remarks(record, errors), *warnings)
