"""Scale-space features of voxels, and the interface for plugin feature families."""

from ._extractor import THESIS_FEATURES, VoxelFeatureExtractor
from ._extractor import active_feature_cache as active_feature_cache
from ._families import FeatureFamily
from ._jet import Jet

__all__ = ["THESIS_FEATURES", "FeatureFamily", "Jet", "VoxelFeatureExtractor"]
