from ._cascade import CascadeClassifier as CascadeClassifier
from ._neighbors import ApproximateKNeighborsClassifier as ApproximateKNeighborsClassifier
from ._search import GaussianSVCSearch as GaussianSVCSearch
from ._selector import FloatingFeatureSelector as FloatingFeatureSelector
from ._svc import GaussianSVC as GaussianSVC
