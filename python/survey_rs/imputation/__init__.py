"""Multiple imputation of missing answers, from real donors."""

from survey_rs.imputation.copies import impute

__all__ = ["impute"]
