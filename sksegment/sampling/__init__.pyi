from ._base import BaseSampler as BaseSampler
from ._base import Sample as Sample
from ._superpixels import SLICSampler as SLICSampler
from ._superpixels import WatershedSampler as WatershedSampler
from ._voxels import THESIS_SAMPLING as THESIS_SAMPLING
from ._voxels import VoxelSampler as VoxelSampler
