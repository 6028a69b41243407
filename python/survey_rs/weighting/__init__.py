"""Steps that take weights to weights: nonresponse, calibration and trimming.

Each is a `Step` of `_variance`, and so repeats itself in replicates and knows its linearization.
"""

from survey_rs.weighting.calibration import Calibration
from survey_rs.weighting.margins import read_margins
from survey_rs.weighting.nonresponse import Nonresponse
from survey_rs.weighting.targets import Totals
from survey_rs.weighting.trimming import Trimming

__all__ = ["Calibration", "Nonresponse", "Totals", "Trimming", "read_margins"]
