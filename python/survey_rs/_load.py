"""Opens a saved model of any kind."""

import os

from survey_rs import _storage
from survey_rs.regression import Glm, Penalized
from survey_rs.regression.refit import Refit
from survey_rs.trees import Forest, Tree

_BUILDERS = {model.kind: model._from_record for model in (Tree, Forest, Glm, Refit, Penalized)}


def load(path: str | os.PathLike[str]) -> Tree | Forest | Glm | Penalized:
    """Reads a model written by its `save`. The file is data: nothing in it is run.

    Args:
        path: A file from this release or an earlier one.

    Raises:
        SurveyError: The file is cut short, was edited, or comes from a newer release.

    Examples:
        >>> import tempfile
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> model = sv.fit_glm(design, "api00", ["meals", "ell"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.json")
        ...     loaded = sv.load(f"{folder}/model.json")
        >>> loaded.coefficients.equals(model.coefficients)
        True
    """
    return _storage.read(path, _BUILDERS)  # type: ignore[return-value]
