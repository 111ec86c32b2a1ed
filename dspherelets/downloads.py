"""The real data of the guides and workflows: where each file lives, and how it is fetched."""

import os
from pathlib import Path
from typing import NamedTuple

from dspherelets.exceptions import InputError, SettingError


class Download(NamedTuple):
    """A file's public home, its SHA-256, and what it is, with its credit and terms."""

    url: str
    sha256: str
    credit: str


_GITHUB = "https://raw.githubusercontent.com"
_FERRET = f"{_GITHUB}/NOAA-PMEL/FerretDatasets/v7.6/data"
_LASPY = f"{_GITHUB}/laspy/laspy/036c37e9e16e912c296147d20ecd6c638d7bac78/tests/data"
_R = f"{_GITHUB}/vincentarelbundock/Rdatasets"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"

DOWNLOADS = {
    "autzen_trim.laz": Download(
        f"{_LASPY}/autzen_trim.laz",
        "75867b3e75cfc3c2e96da9f753c04c9fbaa6a59468dea13e2859f3109b38bd66",
        "110,000 points of the Autzen Stadium LiDAR survey, from laspy's test data (BSD licence)",
    ),
    "ocean_atlas_subset.nc": Download(
        f"{_FERRET}/ocean_atlas_subset.nc",
        "598e82c3689272fdd1eff7a9e9d5706f4c08b5841dc028fbbc5c49374c81c8ff",
        "monthly temperatures at 19 depths, from NOAA's World Ocean Atlas (public domain)",
    ),
    "etopo5.cdf": Download(
        f"{_FERRET}/etopo5.cdf",
        "1455d5e5feebd183d0bef5538a750ca8a44801e1503f964df900831c224459ce",
        "the Earth's relief on a grid of five minutes, NOAA's ETOPO5 (public domain)",
    ),
    "eustockmarkets.csv": Download(
        f"{_R}/1c97ab8a1df2469762e635481ba27cf4e80e3e51/csv/datasets/EuStockMarkets.csv",
        "aa5513f3ca55daf51294accae9a3f946e957ba53f405dc4fafb4e125e5c03818",
        "four stock indices on 1,860 days, from R's package datasets (GPL-2)",
    ),
    "quakes.csv": Download(
        f"{_R}/cc03c29690889dbe83089f5206e2422db8c3f71f/csv/datasets/quakes.csv",
        "d674b6fb1a18dd004d44a987713f8d44b1ebe0a206f18a5f505e169c7f683926",
        "1,000 earthquakes near Fiji, from R's package datasets (GPL-2)",
    ),
    "banknote.txt": Download(
        f"{_UCI}/00267/data_banknote_authentication.txt",
        "d0539aaed2139ba7a587b3e34fb345ce503ff7d5d33dbf9912d8e195ce425cb9",
        "1,372 banknotes, by V. Lohweg, in the UCI Machine Learning Repository (CC BY 4.0)",
    ),
}


def fetch(name: str) -> Path:
    """Return the path of a real dataset, which is downloaded from its public home on first use.

    The file is checked against its SHA-256 on every call, and a copy that differs is replaced.
    It is kept in the folder that the environment variable ``DSPHERELETS_DATA`` names, or else in
    your user cache. On a machine without a network, put a copy there.

    Parameters
    ----------
    name : str
        Such as "autzen_trim.laz", "ocean_atlas_subset.nc" or "etopo5.cdf". The command
        ``dspherelets fetch`` lists them all, with their credits and terms.

    Raises
    ------
    SettingError
        If there is no such dataset.
    OSError
        If the download fails.
    InputError
        If the server sends another file.

    Examples
    --------
    ::

        model = dspherelets.fit(fetch("autzen_trim.laz"), manifold_dim=2)
    """
    import pooch

    if name not in DOWNLOADS:
        raise SettingError(f"There is no dataset {name!r}. Choose from {', '.join(DOWNLOADS)}.")
    url, sha256, _ = DOWNLOADS[name]
    folder = os.environ.get("DSPHERELETS_DATA") or pooch.os_cache("dspherelets") / "data"
    path = Path(folder, name).expanduser().absolute()
    way_out = f"Get the file in another way, and save it as {path}."
    try:
        pooch.retrieve(url, f"sha256:{sha256}", name, path.parent)
    except OSError as error:
        # A failed request wraps its cause in several layers of jargon.
        cause: BaseException = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        raise OSError(f"Cannot download {url}: {cause}. {way_out}") from error
    except ValueError as error:
        raise InputError(f"{url} does not have the SHA-256 {sha256}. {way_out}") from error
    return path
