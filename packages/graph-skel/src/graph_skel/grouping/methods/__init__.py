"""The grouping methods. The file ``NAME.py`` here is ``graph-skel run --grouping NAME``.

Each file defines ``build``, which takes keyword arguments and returns a `Grouping`. The
command line passes a flag to ``build`` if that has an argument of the same name, and passes
``--grouping_option NAME=VALUE`` converted to the argument's annotated type. An argument called
``model`` gets the language model that the flags describe.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from graph_skel.grouping.method import Grouping


def method_names() -> list[str]:
    """The name of each method, found without importing any."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def method_builder(name: str) -> "Callable[..., Grouping]":
    """The ``build`` function of the method called ``name``."""
    if name not in (names := method_names()):
        raise OptionError(f'`grouping` is "{name}"; expected one of {", ".join(names)}')
    build: Callable[..., Grouping] = importlib.import_module(f"{__name__}.{name}").build
    return build
