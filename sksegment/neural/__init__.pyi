from ._classifiers import SCCNN as SCCNN
from ._classifiers import THESIS_SETTINGS as THESIS_SETTINGS
from ._classifiers import PatchCNN as PatchCNN
from ._classifiers import TriplanarCNN as TriplanarCNN
from ._loss import ContextLoss as ContextLoss
from ._patches import PatchExtractor as PatchExtractor
from ._zca import ZCAWhitener as ZCAWhitener
