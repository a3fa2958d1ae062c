"""Writes fixtures/ with NumPy itself, so that the reader is tested against the real writer."""

import io
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

FOLDER = Path(__file__).parent / "fixtures"
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
CUBE = np.arange(24).reshape(2, 3, 4)


def npy(array: np.ndarray, version: tuple[int, int] = (1, 0)) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def write_zip(name: str, entries: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> None:
    with zipfile.ZipFile(FOLDER / name, "w") as archive:
        for entry, content in entries.items():
            archive.writestr(zipfile.ZipInfo(entry), content, method)


def main() -> None:
    for major in (1, 2, 3):
        (FOLDER / f"version_{major}.npy").write_bytes(npy(CUBE.astype("f4"), (major, 0)))
    layouts = {
        f"{code} {endian} {order}": CUBE.astype(mark + code, order=order)
        for code in TYPES
        for endian, mark in (("little", "<"), ("big", ">"))
        for order in "CF"
    }
    np.savez_compressed(FOLDER / "layouts.npz", **layouts)

    arrays = {
        "cube": CUBE.astype("f4"),
        "mask": np.array([True, False, True]),
        "scalar": np.float64(2.5),
        "empty": np.zeros((0, 3), "i8"),
    }
    np.savez(FOLDER / "stored.npz", **arrays)
    np.savez_compressed(FOLDER / "compressed.npz", **arrays)
    # With the limits lowered, a small archive gets every record that one of 4 GB would have.
    with mock.patch.multiple(zipfile, ZIP64_LIMIT=1, ZIP_FILECOUNT_LIMIT=1):
        np.savez(FOLDER / "zip64.npz", **arrays)
    np.savez(FOLDER / "unnamed.npz", np.array([3, 1, 2]))
    np.savez(FOLDER / "objects.npz", ragged=np.array([[1], [2, 3]], dtype=object))
    write_zip("bzip2.npz", {"cube.npy": npy(CUBE)}, zipfile.ZIP_BZIP2)
    write_zip("checkpoint.zip", {"archive/data.pkl": b"\x80\x02}."})


if __name__ == "__main__":
    main()
