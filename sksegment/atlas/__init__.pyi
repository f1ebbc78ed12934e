from ._segmenter import AtlasSegmenter as AtlasSegmenter
