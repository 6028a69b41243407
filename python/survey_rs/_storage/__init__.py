"""Saved models as plain records. Nothing here knows a model's classes."""

from survey_rs._storage.file import read, write
from survey_rs._storage.records import Record, attributes, require

__all__ = ["Record", "attributes", "read", "require", "write"]
