"""Networks, input designs, forward kernels, one block's sums, and the billed sampling baselines."""

from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec

__all__ = ["Network", "Spec", "UserError"]
