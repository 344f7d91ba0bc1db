"""Vectors as Numba values: their arithmetic, memory, transposes and sorting networks."""
