"""The kernels for NVIDIA GPUs: Triton products with the ReLU and the power sums fused in."""
