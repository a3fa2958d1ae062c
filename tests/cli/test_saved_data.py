"""Data as people save it gives the clean file's result, or a message that names the cause."""

import zipfile

import numpy as np
import pytest
from conftest import RefusedError
from small_networks import network, normal

X = normal(0, 1, 3, 6, 5)


@pytest.fixture(scope="module")
def model(quench):
    source = quench.save(network(lambda n: n.conv("x", 3, 4), x=["batch", 3, 6, 5]))
    return quench.compile(source, "--tune", "off")


def npy(array, version=None):
    return lambda file: np.lib.format.write_array(file, array, version)


def zip64(file):
    with zipfile.ZipFile(file, "w") as archive, archive.open("x.npy", "w", force_zip64=True) as x:
        np.save(x, X)


WAYS = {
    "float64.npy": npy(X.astype(np.float64)),
    "fortran.npy": npy(np.asfortranarray(X)),
    "big-endian.npy": npy(X.astype(">f4")),
    "version 2.npy": npy(X, (2, 0)),
    "version 3.npy": npy(X, (3, 0)),
    "no batch axis.npy": npy(X[0]),
    "UPPER.NPY": npy(X),
    "données à lire.NPZ": lambda file: np.savez(file, x=X),
    "compressed.npz": lambda file: np.savez_compressed(file, x=X),
    "zip64.npz": zip64,
    "unnamed.npz": lambda file: np.savez(file, X),
    "extra.npz": lambda file: np.savez(file, labels=[3], x=X, names=["cat"]),
}


def written(path, write):
    with path.open("wb") as file:
        write(file)
    return path


@pytest.mark.parametrize("flags", [[], ["--batch", "1"]])
@pytest.mark.parametrize("name", WAYS)
def test_gives_the_clean_files_result(quench, model, tmp_path, name, flags):
    got = quench.run(model, written(tmp_path / name, WAYS[name]), *flags)["output"]
    assert np.array_equal(got, quench.run(model, {"x": X})["output"])


@pytest.mark.parametrize("flags", [[], ["--batch", "1"]])
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (npy(X.transpose(0, 2, 3, 1)), "channels"),
        (npy(X[0].transpose(1, 2, 0)), "channels"),
        (npy(np.zeros(X.shape, np.uint8)), "raw pixels"),
        (npy(np.array([X, None], object)), "pickle"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\noid"), "LFS"),
    ],
)
def test_what_is_ambiguous_is_named(quench, model, tmp_path, write, cause, flags):
    with pytest.raises(RefusedError, match=cause):
        quench.run(model, written(tmp_path / "x.npy", write), *flags)
