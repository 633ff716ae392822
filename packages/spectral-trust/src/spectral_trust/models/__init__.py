"""Hugging Face models: loading, identity, chat templates, tokens and generation."""

import lazy_loader

# __init__.pyi lists the names. They load on first use, so that reading an identity needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
