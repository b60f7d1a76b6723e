"""The CPU's kernels: onnxruntime's products with one numba pass between them."""
