"""The steps from an ONNX file to a graph with known shapes, in the order of `onnx_reader`."""
