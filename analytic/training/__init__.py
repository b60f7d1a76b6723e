"""Training the corrector. Only `corpus`, `stack`, `loss`, `fitting` and `distilling` import torch."""
