"""From trained weights to verified ONNX files."""
