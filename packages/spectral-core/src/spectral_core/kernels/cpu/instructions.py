"""Teaches Numba an explicit vector type, and how to declare an instruction on it.

Numba's own vectoriser gives up on the kernels' loops. An LLVM vector leaves it no choice, and
LLVM lowers one to AVX-512, AVX2 or NEON alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

NumbaType: TypeAlias = Any
Value: TypeAlias = Any
Rule: TypeAlias = Callable[..., NumbaType | None]

INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: NumbaType, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@dataclass(frozen=True)
class Site:
    """One use of an instruction: where to emit it, and the Numba types it was called with."""

    context: Any
    builder: Any
    arguments: tuple[NumbaType, ...]
    result: NumbaType

    def llvm(self, kind: NumbaType) -> Any:
        return self.context.get_value_type(kind)

    def convert(self, value: Value, source: NumbaType, target: NumbaType) -> Value:
        """Cast a number, and repeat it in every lane if the target is a vector."""
        if source == target or not isinstance(target, VectorType):
            return self.context.cast(self.builder, value, source, target)
        number = self.context.cast(self.builder, value, source, target.dtype)
        first = self.builder.insert_element(self.llvm(target)(None), number, INT32(0))
        return self.shuffle(first, first, [0] * target.lanes)

    def shuffle(self, left: Value, right: Value, order: list[int]) -> Value:
        return self.builder.shuffle_vector(left, right, ir.VectorType(INT32, len(order))(order))

    def call(self, name: str, result: Any, *values: Value, **options: Any) -> Value:
        """Call an LLVM intrinsic; ``{}`` in its name stands for the type of the first vector."""
        kinds = [value.type for value in values]
        for kind in reversed([result, *kinds]):
            if isinstance(kind, ir.VectorType):
                suffix = f"v{kind.count}{kind.element.intrinsic_name}"
        if "{}" in name:
            name = name.format(suffix)
        declared = ir.FunctionType(result, kinds)
        function = cgutils.get_or_insert_function(self.builder.module, declared, f"llvm.{name}")
        return self.builder.call(function, values, **options)


def declare(key: Any, rule: Rule, emit: Callable[..., Value], *patterns: tuple[Any, ...]) -> None:
    """Make ``key`` callable in compiled code: ``rule`` types the result, ``emit`` writes it."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: tuple[NumbaType, ...], _: object) -> Any:
            result = rule(*arguments)
            return None if result is None else signature(result, *arguments)

    def lower(context: Any, builder: Any, called: Any, values: tuple[Value, ...]) -> Value:
        value = emit(Site(context, builder, called.args, called.return_type), *values)
        return context.get_dummy_value() if value is None else value

    Template.key = key
    infer_global(key, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(key, *pattern)(lower)


def instruction(rule: Rule) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Decorator form of `declare`. Compiled code calls the function without its ``site``."""

    def decorate(emit: Callable[..., Value]) -> Callable[..., Any]:
        declare(emit, rule, emit)
        return emit

    return decorate


def first_vector(*arguments: NumbaType) -> NumbaType | None:
    return next((kind for kind in arguments if isinstance(kind, VectorType)), None)


def lanewise(emit: Callable[..., Value], key: Any = None) -> Callable[..., Any]:
    """Declare a function of vectors, or the operator ``key``; a number counts in every lane."""

    def emit_on_vectors(site: Site, *values: Value) -> Value:
        pairs = zip(values, site.arguments, strict=True)
        return emit(site, *(site.convert(value, kind, site.result) for value, kind in pairs))

    operands = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    declare(key or emit, first_vector, emit_on_vectors, *(operands if key else []))
    return emit
