"""Reading the attention of a model while it runs."""

import lazy_loader

# __init__.pyi lists the names. They load on first use, so that naming a type needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
