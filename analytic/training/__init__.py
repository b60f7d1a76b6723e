"""Training the corrector. Only `corpus`, `stack`, `fitting` and `distilling` import torch."""
