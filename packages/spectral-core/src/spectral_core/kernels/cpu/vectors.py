"""Arithmetic on vectors, for compiled code."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from spectral_core.kernels.cpu.instructions import Site, Value, instruction, lanewise

Vector: TypeAlias = Any


def _arithmetic(name: str) -> Callable[..., Value]:
    # "contract" lets a * b + c become one instruction, and permits no reordering.
    return lambda site, a, b: getattr(site.builder, name)(a, b, flags=["contract"])


for _name, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv,),
}.items():
    for _operator in _operators:
        lanewise(_arithmetic(_name), _operator)


@lanewise
def filled(site: Site, like: Value, number: Value) -> Value:
    """A vector of the type of ``like``, with ``number`` in every lane."""
    return number


@lanewise
def where_less(site: Site, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return site.builder.select(site.builder.fcmp_ordered("<", a, b), then, otherwise)


@lanewise
def maximum(site: Site, a: Value, b: Value) -> Value:
    return where_less(site, a, b, b, a)


@lanewise
def minimum(site: Site, a: Value, b: Value) -> Value:
    return where_less(site, a, b, a, b)


@lanewise
def absolute(site: Site, a: Value) -> Value:
    return site.call("fabs.{}", a.type, a)


@lanewise
def sqrt(site: Site, a: Value) -> Value:
    return site.call("sqrt.{}", a.type, a)


@lanewise
def copysign(site: Site, magnitude: Value, sign: Value) -> Value:
    return site.call("copysign.{}", sign.type, magnitude, sign)


@instruction(lambda vector: vector.dtype)
def total(site: Site, a: Value) -> Value:
    """Sum of the lanes, as a balanced tree."""
    number = a.type.element
    return site.call("vector.reduce.fadd.{}", number, number(-0.0), a, fastmath=["reassoc"])


@instruction(lambda vector: vector.dtype)
def largest(site: Site, a: Value) -> Value:
    return site.call("vector.reduce.fmax.{}", a.type.element, a)


@instruction(lambda vector: vector.dtype)
def epsilon(site: Site, a: Value) -> Value:
    return a.type.element(float(np.finfo(site.result.name).eps))


def _bits(site: Site, a: Value) -> Value:
    integer = ir.IntType(site.result.dtype.bitwidth)
    return site.builder.bitcast(a, ir.VectorType(integer, a.type.count))


@lanewise
def rescaling(site: Site, a: Value) -> Value:
    """The power of two that brings a positive number into [2, 4), read off its exponent."""
    exponent = _bits(site, a.type(float("inf")))
    return site.builder.bitcast(
        site.builder.and_(site.builder.not_(_bits(site, a)), exponent), a.type
    )


@lanewise
def push_sign(site: Site, history: Value, a: Value) -> Value:
    """Shift the sign of ``a`` into ``history``, whose lanes serve as registers of bits."""
    bits = _bits(site, history)
    shifted = site.call("fshl.{}", bits.type, bits, _bits(site, a), bits.type(1))
    return site.builder.bitcast(shifted, a.type)


@lanewise
def last_eight_sign_changes(site: Site, history: Value) -> Value:
    builder, bits = site.builder, _bits(site, history)
    changes = builder.and_(builder.xor(bits, builder.lshr(bits, bits.type(1))), bits.type(0xFF))
    return builder.sitofp(site.call("ctpop.{}", bits.type, changes), history.type)
