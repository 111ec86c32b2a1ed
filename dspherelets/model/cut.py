"""The ways to ask for a set of nodes that covers all rows."""

from dataclasses import asdict, dataclass
from typing import Any

from dspherelets import checks
from dspherelets.exceptions import SettingError


@dataclass
class Cut:
    """The keywords of the same names, of which at most one is given."""

    level: int | None = None
    tolerance: float | None = None
    pieces: Any = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            names = " and ".join(f"`{name}`" for name in self.given)
            raise SettingError(f"{names} each choose a cut; give only one.")
        if self.level is not None:
            self.level = checks.whole("level", self.level, 0)
        if self.tolerance is not None:
            self.tolerance = checks.number("tolerance", self.tolerance, 0)
        if self.pieces is not None:
            self.pieces = checks.whole_or_auto("pieces", self.pieces)
        if self.max_error is not None:
            self.max_error = checks.number("max_error", self.max_error, 0)

    @property
    def given(self) -> dict[str, Any]:
        """The one field that is set, if any, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}
