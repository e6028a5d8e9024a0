"""ONNX models that Unity can load: writing, checking and running them."""
