"""Files of machine code. Loading one runs it, so only those that nobody else can write are read."""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def load(name: str) -> bytes | None:
    """The code that was stored under a name, if it is whole."""
    for folder in _folders():
        with contextlib.suppress(OSError), (folder / name).open("rb") as file:
            if _is_safe_folder(folder) and _is_safe(os.fstat(file.fileno()), stat.S_IWGRP):
                checksum, code = file.read(32), file.read()
                if checksum == _checksum(name, code):
                    return code
    return None


def store(name: str, code: bytes) -> None:
    """Keep code in the first folder that will do. If none will, each process compiles its own."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_safe_folder(folder):
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(_checksum(name, code) + code)
                Path(file.name).replace(folder / name)
                return


def _folders() -> Iterator[Path]:
    """A container may have no home folder, or one that is read-only."""
    with contextlib.suppress(RuntimeError, KeyError, OSError):
        if (folder := platformdirs.user_cache_path("unibayes")).is_absolute():
            yield folder
    if hasattr(os, "geteuid"):
        with contextlib.suppress(OSError):
            yield Path(tempfile.gettempdir(), f"unibayes-{os.geteuid()}")


def _is_safe_folder(folder: Path) -> bool:
    """Its group may write to it, as many systems arrange: each file is checked too."""
    return _is_safe(folder.stat(), 0)


def _is_safe(status: os.stat_result, also_forbidden: int) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a user's own folders private.
        return True
    is_ours = status.st_uid in (os.geteuid(), 0)
    return is_ours and not status.st_mode & (stat.S_IWOTH | also_forbidden)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
