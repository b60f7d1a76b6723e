"""Networks, input designs, forward kernels, one block's sums, and the billed sampling baselines.

Public names are listed in ``__init__.pyi``, and imported on first use: `UserError` needs no numpy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
