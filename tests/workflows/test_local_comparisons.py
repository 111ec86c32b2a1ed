"""The comparisons of local spheres with their linear twins, at small sizes."""


def test_denoising(table_of):
    table = table_of("denoising", "-k", 20, "-k", 40, "-k", 80, "--iterations", 2)
    best = table.groupby(["shape", "method"]).error.min().unstack()
    assert len(best) == 4
    assert (best.smbms < best.mbms / 1.2).all()
    assert best.smbms["sparse spiral"] < 0.2**2 / 4


def test_geodesics(table_of):
    assert (table_of("geodesics", "--rows", 200).query("noise == 0").ratio > 10).sum() == 2


def test_embedding(table_of, shared):
    assert (table_of("embedding", shared / "data", "--rows", 100).trustworthiness > 0.9).sum() == 9


def test_splits(table_of):
    shares = table_of("splits", "--rows", 1000).set_index(["split", "level"], append=True).one_sheet
    assert shares["roll", "metis", 0] == 0
    assert shares["roll", "metis", 6] > 0.9
