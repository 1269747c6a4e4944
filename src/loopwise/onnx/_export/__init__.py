"""Writes a traced function as a standard ONNX model."""
