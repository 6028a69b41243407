"""Opens a saved model of any kind."""

import os

from survey_rs._models import storage
from survey_rs.regression import Glm, Penalized
from survey_rs.trees import Forest, Tree

_KINDS = {model.kind: model for model in (Tree, Forest, Glm, Penalized)}


def load(path: str | os.PathLike[str]) -> Tree | Forest | Glm | Penalized:
    """Reads a model written by its `save`. The file is data: nothing in it is run.

    Raises:
        SurveyError: The file is cut short, was edited, or comes from a newer release.
    """
    return storage.read(path, _KINDS)  # type: ignore[return-value]
