"""The saved-model file: versioned JSON with a checksum, written atomically."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._models import codec

FORMAT = "survey_rs model"
VERSION = 1

Model = TypeVar("Model")


def write(path: str | os.PathLike[str], kind: str, model: object) -> None:
    body = codec.encode(model)
    header = {"format": FORMAT, "version": VERSION, "kind": kind, "sha256": checksum(body)}
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            # Overwriting must not open a private file to more readers.
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            file.write(_compact({**header, "model": body}) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], kinds: Mapping[str, type[Model]]) -> Model:
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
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
        if version != VERSION or document["sha256"] != checksum(document["model"]):
            raise codec.Mismatch("it does not match its checksum or version")
        return codec.decode(kinds[document["kind"]], document["model"])
    except _DAMAGE as error:
        raise SurveyError(
            f"{name} is damaged or was edited ({error}). Restore it, or save the model again."
        ) from None


def checksum(body: Any) -> str:
    return hashlib.sha256(_compact(body, sort_keys=True).encode()).hexdigest()


_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    RecursionError,
    pl.exceptions.PolarsError,
)


def _compact(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, sort_keys=sort_keys)
