from ._assignment import assign_classes as assign_classes
from ._slic import slic_superpixels as slic_superpixels
from ._watershed import watershed_superpixels as watershed_superpixels
