from ._export import export_onnx as export_onnx
