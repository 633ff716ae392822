"""Prune an attribution graph and group it into labelled supernodes.

``__init__.pyi`` lists the public names. Each is imported when it is first used, so importing the
package loads no NumPy or torch.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
