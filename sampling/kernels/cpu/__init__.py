"""The CPU's kernels: onnxruntime's products with one numba pass between them."""

import os

# Or onnxruntime, from its import on, keeps an identifier for the machine and reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
