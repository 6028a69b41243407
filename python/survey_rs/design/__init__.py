"""Sample designs, their variances, and the plain estimates."""

from survey_rs.design.design import Design
from survey_rs.design.published import Replicates

__all__ = ["Design", "Replicates"]
