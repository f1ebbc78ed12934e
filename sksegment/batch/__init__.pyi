from ._inputs import find_scans as find_scans
from ._predict import BatchResult as BatchResult
from ._predict import fitted_segmenter as fitted_segmenter
from ._predict import predict_files as predict_files
