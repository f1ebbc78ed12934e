"""Describe a data set before training, and find likely annotation errors."""

from ._dataset import DatasetCheck, check_dataset

__all__ = ["DatasetCheck", "check_dataset"]
