"""A multilayer perceptron optimised for millions of rows on a CPU."""

from ._classifier import PerceptronClassifier

__all__ = ["PerceptronClassifier"]
