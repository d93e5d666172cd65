"""An actor and its description become one checked ONNX file."""
