from ._base import MaskPostProcessor as MaskPostProcessor
from ._base import ProbabilityPostProcessor as ProbabilityPostProcessor
from ._component_filter import DropStrayParts as DropStrayParts
from ._connected_components import ConnectedParts as ConnectedParts
from ._connected_components import foreground_at as foreground_at
from ._morphology import FillHoles as FillHoles
from ._morphology import LargestComponent as LargestComponent
from ._mrf import MarkovRandomField as MarkovRandomField
