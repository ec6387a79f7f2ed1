"""The one description of a network, with or without choices, and ONNX in and out."""
