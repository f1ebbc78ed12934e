from ._node import DicomNode as DicomNode
