"""Choosing a model's attention function for the calling thread alone.

transformers picks the function by a name in the model's config. Its public way to change that name,
``set_attn_implementation``, would reach the passes of every thread, even those under way. So while
any thread is routed, and no longer, the private property that reads the name is wrapped.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from spectral_trust.errors import ModelError

# transformers treats any name that holds "sdpa" or "flash" as one of its own.
LISTENED = "spectral_trust"
_PROPERTY = "_attn_implementation"
# For this thread, by the id of a config: the name that it gives, and the listener, if any.
_ROUTES: ContextVar[Mapping[int, tuple[str, Any]]] = ContextVar("routes")

_Setting: TypeAlias = Callable[[], AbstractContextManager[Any]]


@contextmanager
def routed(config: Any, implementation: str, listener: Any = None) -> Iterator[None]:
    """Run this thread's attention under ``implementation``; ``LISTENED`` is the ``listener``'s."""
    with _wrapped_property():
        earlier = _ROUTES.set({**_ROUTES.get({}), id(config): (implementation, listener)})
        try:
            yield
        finally:
            _ROUTES.reset(earlier)


def listener_of(config: Any) -> Any:
    """Who listens to the pass that this thread is running; ``None`` if nobody does."""
    route = _ROUTES.get({}).get(id(config))
    return route and route[1]


def process_wide(setting: _Setting) -> _Setting:
    """``setting`` for threads that overlap: the first one enters it, and the last one leaves it."""
    lock, entered, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return shared


@process_wide
@contextmanager
def _wrapped_property() -> Iterator[None]:
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig

    stated = vars(PreTrainedConfig).get(_PROPERTY)
    if not isinstance(stated, property):
        raise ModelError("this release of transformers is too new; install an earlier one")

    def implementation(config: Any) -> Any:
        route = _ROUTES.get({}).get(id(config))
        return route[0] if route else stated.__get__(config)

    AttentionInterface.register(LISTENED, _attend)
    AttentionMaskInterface.register(LISTENED, _mask)  # or sliding windows vanish
    setattr(PreTrainedConfig, _PROPERTY, stated.getter(implementation))
    try:
        yield
    finally:
        setattr(PreTrainedConfig, _PROPERTY, stated)


def _attend(module: Any, *tensors: Any, **options: Any) -> Any:
    return listener_of(module.config).attend(module, *tensors, **options)


def _mask(**arguments: Any) -> Any:
    return listener_of(arguments["config"]).layout.mask(**arguments)
