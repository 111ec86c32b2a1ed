"""A fitted model, and what it gives for each row."""

from typing import NoReturn

from dspherelets.exceptions import StoreError


def __getattr__(name: str) -> NoReturn:
    # Pickles of release 1.0.0 look for the class here.
    if name == "Model":
        raise StoreError(
            "A model that dspherelets 1.0.0 pickled does not load in this release. "
            "Open its store with dspherelets.load, or fit again."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
