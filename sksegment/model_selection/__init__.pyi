from ._cluster import use_cluster as use_cluster
from ._compare import MethodComparison as MethodComparison
from ._compare import compare_segmenters as compare_segmenters
from ._groups import read_groups as read_groups
from ._tune import Candidate as Candidate
from ._tune import Tuning as Tuning
from ._tune import tune_segmenter as tune_segmenter
