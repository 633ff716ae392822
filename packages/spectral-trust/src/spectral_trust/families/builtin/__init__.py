"""The built-in families, one to a file. The catalogue finds every ``Family`` defined here.

A stored definition never changes: a new formula is a new ``version`` beside the old one. These
files import torch inside their functions only, so that fitting on stored features does not load it.
"""
