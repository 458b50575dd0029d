"""Reads the files that a command names, and writes its outputs whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ethos_cp.errors import InputError


def require_writable(folder: Path, names: Iterable[str]) -> None:
    """Finds out before any long work, and leaves nothing behind."""
    with _writing(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        tempfile.TemporaryFile(dir=existing).close()
        for name in names:
            (existing / name).exists()  # raises if the name is too long
            if (folder / name).is_dir():
                raise InputError(f"cannot write {folder / name}: a directory has that name; move it away")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """No file is replaced until all are on the disk, so a full disk leaves the previous build as it was."""
    drafts = {name: folder / f".ethos-cp-{os.urandom(8).hex()}.tmp" for name in files}
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name, draft in drafts.items():
                draft.write_bytes(files[name])
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another output folder") from None
