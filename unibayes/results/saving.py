"""Save a result so that a failure leaves the file that was there."""

import gc
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from unibayes.errors import ModelError
from unibayes.results.arviz_api import Fit, write_netcdf


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF, whole or not at all. `arviz.from_netcdf` reads it.

    `fit.to_netcdf` empties the file before it writes, so a full disk or a killed process loses both
    the old result and the new. This writes beside the file, and then takes its place.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ub.save(ub.infer(coin(), seed=1), f"{folder}/coin.nc")
    ...     [file.name for file in pathlib.Path(folder).iterdir()]
    ['coin.nc']
    """
    if not hasattr(fit, "groups"):
        raise ModelError(
            f"`save` takes an ArviZ result and then a path, not {type(fit).__name__!r}."
        )
    target = Path(path).expanduser().resolve()  # A link is followed, and not replaced.
    if target.exists() and not target.is_file():
        raise ModelError(f"`save` needs the path of a file, and {str(path)!r} is not one.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save the result in.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{str(path)!r} is read-only. Save the result under another name.")
    partial = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}.partial")
    try:
        write_netcdf(fit, partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    _set_readers_apart(target)


def _set_readers_apart(path: Path) -> None:
    """Leave the replaced file to the results that were loaded from it, and to no later one.

    Newer versions of xarray share an open file by its path, and have no public way to stop.
    """
    from xarray.backends.file_manager import FILE_CACHE, CachingFileManager

    if not FILE_CACHE:
        return
    readers: list[Any] = [x for x in gc.get_objects() if type(x) is CachingFileManager]
    token = secrets.token_hex()
    for reader in readers:
        is_shared = getattr(reader, "_manager_id", None) == "shared"
        if is_shared and Path(reader._args[0]).resolve() == path:
            reader._leave()
            shared, reader._manager_id = reader._key, token
            reader._key = reader._make_key()
            reader._join()
            if shared in FILE_CACHE:
                FILE_CACHE[reader._key] = FILE_CACHE.pop(shared)
