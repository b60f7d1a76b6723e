"""Networks, input designs, forward kernels, one block's sums, and the billed sampling baselines."""

from sampling.errors import UserError
from sampling.network import Network

__all__ = ["Network", "UserError"]
