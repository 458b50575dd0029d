"""Reads the files that users name."""

import os

from ethos_cp.errors import InputError

MAX_FILE_BYTES = 256 << 20  # far above any model that fits a microcontroller

File = bytes | str | os.PathLike[str]


def contents(file: File) -> bytes:
    return bytes(file) if isinstance(file, bytes | bytearray | memoryview) else read_file(file)


def read_file(path: str | os.PathLike[str]) -> bytes:
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory: give a .tflite file (convert a SavedModel with TFLiteConverter)")
    try:
        with open(path, "rb") as file:
            require_small(os.fstat(file.fileno()).st_size)
            return file.read(MAX_FILE_BYTES + 1)  # a pipe does not know its size
    except FileNotFoundError:
        raise InputError(f"{path} does not exist: check the path") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def require_small(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"the file is too large: the limit is {MAX_FILE_BYTES >> 20} MiB; is it the right file?")


def damaged() -> InputError:
    return InputError("the file is truncated or damaged: copy, download or export it again")
