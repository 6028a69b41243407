"""The saved-model file: versioned JSON with a checksum, written atomically."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._storage import codec, format_1
from survey_rs._storage.records import KINDS, Record, require

FORMAT = "survey_rs model"
VERSION = 2

Model = TypeVar("Model")


def write(path: str | os.PathLike[str], kind: str, record: Record) -> None:
    body = codec.encode(record)
    header = {"format": FORMAT, "version": VERSION, "kind": kind, "sha256": checksum(body)}
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            # Overwriting must not open a private file to more readers.
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            file.writelines(_pieces({**header, "model": body}))
            file.write("\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], builders: Mapping[str, Callable[[Record], Model]]) -> Model:
    """The model that the builder for the file's kind makes of its record."""
    name = repr(os.fspath(path))
    try:
        # The parser sees Ctrl-C only when it calls back into Python.
        document = json.loads(Path(path).read_bytes(), object_hook=lambda fields: fields)
    except (ValueError, RecursionError) as error:
        raise SurveyError(f"{name} is cut short, or is not a saved model: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise SurveyError(f"{name} is not a model saved by survey_rs.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise SurveyError(
            f"{name} has format version {version}, from a newer release; this one reads up to "
            f"{VERSION}. Upgrade survey_rs."
        )
    try:
        kind, body = document["kind"], document["model"]
        require(version in (1, VERSION), "it has no valid version")
        require(document["sha256"] == checksum(body), "it does not match its checksum")
        if version == 1:
            body = format_1.migrate(kind, body)
        return builders[kind](codec.decode(KINDS[kind], body))
    except _DAMAGE as error:
        raise SurveyError(
            f"{name} is damaged or was edited ({error}). Restore it, or save the model again."
        ) from None


def checksum(body: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(body, sort_keys=True):
        digest.update(piece.encode())
    return digest.hexdigest()


_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    RecursionError,
    zlib.error,
    pl.exceptions.PolarsError,
)


def _pieces(value: Any, *, sort_keys: bool = False) -> Iterator[str]:
    """Compact JSON a little at a time, so that Ctrl-C can land in between."""
    encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, sort_keys=sort_keys)
    return encoder.iterencode(value)
