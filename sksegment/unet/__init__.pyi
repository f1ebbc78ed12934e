from ._layout import Layout as Layout
from ._network import ResidualUNet as ResidualUNet
from ._segmenter import UNetSegmenter as UNetSegmenter
