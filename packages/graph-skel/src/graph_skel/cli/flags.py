"""A dataclass of settings as a set of flags."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Annotated, Any

import typer

Handler = Callable[..., None]


def flags_for(
    name: str, settings: type, help_texts: Mapping[str, str] | None = None
) -> Callable[[Handler], Handler]:
    """Turn a command's parameter ``name`` into one flag for each field of ``settings``.

    The fields carry their own ``typer.Option``, unless there are ``help_texts``. Then a field
    without one gets no flag.
    """
    flags = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[field.type, typer.Option(help=help_texts[field.name])]
            if help_texts
            else field.type,
        )
        for field in fields(settings)
        if not help_texts or field.name in help_texts
    ]

    def expand(command: Handler) -> Handler:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            chosen = settings(**{flag.name: arguments.pop(flag.name) for flag in flags})
            command(**arguments, **{name: chosen})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        with_flags.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {p.name: p.annotation for p in [*own, *flags]}
        return with_flags

    return expand
