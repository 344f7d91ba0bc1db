"""Model files: an uncompressed ZIP archive of one JSON document and .npy arrays, with no pickle."""

from __future__ import annotations

import json
import math
import os
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from fastfusion._version import __version__
from fastfusion.destination import Destination
from fastfusion.formats.encoding import ARRAY_KINDS, Encoder, FindModel, Model, UnknownName, decode_all
from fastfusion.migrations import VERSION

FORMAT = "fastfusion-model"
_DOCUMENT = "model.json"


class _Refusal(ValueError):
    """The file may be whole, but is not for this release to open."""


def _describe(error: Exception) -> str:
    if "not a zip file" in str(error):
        return "it is cut short"
    if isinstance(error, KeyError | AttributeError):
        return f"a part is missing or of the wrong kind: {error}"
    return str(error) or type(error).__name__


def write(model: Model, path: str | os.PathLike) -> None:
    model._require_something_learned()
    model._check_state()  # what cannot be loaded must not replace a good file
    encoder = Encoder()
    content, arrays = encoder.encode(model), encoder.arrays
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, **content}
    text = json.dumps({**document, "arrays": len(arrays)}, indent=1, allow_nan=False)
    with Destination(os.fsdecode(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)  # undated, so equal models give equal files
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=array.nbytes > 2**30) as entry:
                # One layout, so that a reader in another language needs only one.
                plain = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
                npy.write_array(entry, plain, (1, 0), allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as entry:
        if npy.read_magic(entry) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, is_fortran, dtype = npy.read_array_header_1_0(entry)
        held = archive.getinfo(name).file_size - entry.tell()
        if dtype.kind not in ARRAY_KINDS or not dtype.itemsize:
            raise ValueError(f"{name} has the dtype {dtype}, which a model file never holds")
        if math.prod(shape) * dtype.itemsize != held:
            raise ValueError(f"{name} declares the shape {shape} of {dtype}, but holds {held} bytes")
        values = np.frombuffer(entry.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
    return values.astype(dtype.newbyteorder("="))


def _check_version(version: int) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"there is no format version {version!r}")
    if version > VERSION:
        raise _Refusal(
            f"has format version {version}, which is newer than this release reads ({VERSION}); upgrade fastfusion"
        )


def _read(file: IO[bytes], find_model: FindModel) -> Model:
    if not b"PK".startswith(file.read(2)):
        raise _Refusal("is not a fastfusion model file; those are written by a model's save method")
    with zipfile.ZipFile(file) as archive:
        document = None
        if _DOCUMENT in archive.namelist():
            entries = archive.infolist()
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise _Refusal("is compressed, so not a fastfusion model file; if it was one, repack it with `zip -0`")
            if sum(max(entry.file_size, entry.compress_size) for entry in entries) > os.fstat(file.fileno()).st_size:
                raise ValueError("it declares more data than it holds")
            document = json.loads(archive.read(_DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise _Refusal("is an archive, but not a fastfusion model file; those are written by a model's save method")
        _check_version(document["version"])
        count, names = document["arrays"], archive.namelist()
        if type(count) is not int or count != len(names) - 1:
            raise ValueError(f"it declares {count!r} arrays, but holds {len(names) - 1}")
        arrays = [_read_array(archive, f"{number}.npy") for number in range(count)]
    try:
        model = decode_all({"model": document["model"]}, arrays, find_model, document["version"])
    except UnknownName as error:
        raise _Refusal(
            f"holds {error}, which this release ({__version__}) does not know; it was written by "
            f"{document.get('written_by')}, so upgrade fastfusion, or save it again"
        ) from None
    model._require_something_learned()
    return model


def read(path: str | os.PathLike, find_model: FindModel) -> Model:
    with open(os.fspath(path), "rb") as file:
        try:
            return _read(file, find_model)
        except _Refusal as error:
            raise ValueError(f"{os.fsdecode(path)} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage can surface as nearly any exception of zipfile, json or NumPy
            raise ValueError(
                f"{os.fsdecode(path)} is a damaged or inconsistent model file ({_describe(error)}); copy or save it "
                "again"
            ) from error
