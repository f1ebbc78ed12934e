from ._agreement import BlandAltmanDisplay as BlandAltmanDisplay
from ._overlay import OverlayDisplay as OverlayDisplay
from ._planes import Plane as Plane
from ._planes import cut_planes as cut_planes
from ._planes import outline as outline
from ._scores import ScoresDisplay as ScoresDisplay
from ._screening import ScreeningDisplay as ScreeningDisplay
from ._style import class_colors as class_colors
