"""Fusion in the caller's own array library, for gradients, tracers, other devices and ONNX graphs. Private.

Each rule has one array formula, declared beside its kernel. This package has what runs those formulas. It imports
PyTorch or JAX only when it is handed one of their arrays.
"""
