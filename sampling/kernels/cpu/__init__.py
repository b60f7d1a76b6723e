"""The CPU's kernels: products in numba or by onnxruntime, and the pass after each."""

import os

# Or onnxruntime, from its import on, keeps an identifier for the machine and reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
