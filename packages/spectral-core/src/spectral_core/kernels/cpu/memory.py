"""Pointers, loads and layouts, for compiled code.

The solvers are written once over an array of *entries*, and the pointer's type picks the layout:

- an entry is a number: one matrix, with neighbouring entries in the lanes of a vector;
- an entry is a vector: many matrices side by side, one in each lane.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from spectral_core.kernels.cpu.instructions import (
    INT32,
    NumbaType,
    Site,
    Value,
    VectorType,
    instruction,
)
from spectral_core.kernels.cpu.vectors import total

Pointer: TypeAlias = Any

VECTOR_BYTES = 64
# A recurrence waits four cycles for each result, so it runs on several vectors at once. Without
# AVX-512 a vector takes two registers or more, and four of them would spill.
WIDE = 4 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 2


def _number(pointer: NumbaType) -> NumbaType:
    return getattr(pointer.dtype, "dtype", pointer.dtype)


def _vector(pointer: NumbaType, vectors: int = 1) -> VectorType:
    number = _number(pointer)
    return VectorType(number, vectors * VECTOR_BYTES * 8 // number.bitwidth)


def _side_by_side(pointer: NumbaType) -> bool:
    return isinstance(pointer.dtype, VectorType)


def _view(element: Any) -> Any:
    """Declare a cast of a pointer to one whose element type is ``element(pointer)``."""
    return instruction(lambda pointer: types.CPointer(element(pointer)))(
        lambda site, pointer: site.builder.bitcast(pointer, site.llvm(site.result))
    )


as_numbers = _view(_number)
as_doubles = _view(lambda _: types.float64)
as_vectors = _view(_vector)
as_wide = _view(lambda pointer: _vector(pointer, WIDE))


@instruction(lambda address, like: types.CPointer(types.unliteral(like)))
def pointer_to(site: Site, address: Value, like: Value) -> Value:
    """An address, as a pointer to numbers of the type of ``like``."""
    return site.builder.inttoptr(address, site.llvm(site.result))


@instruction(lambda pointer, count: pointer)
def advance(site: Site, pointer: Value, count: Value) -> Value:
    return site.builder.gep(pointer, [count])


@instruction(lambda entries: types.intp)
def width(site: Site, entries: Value) -> Value:
    """How many entries one vector holds."""
    kind = site.arguments[0]
    return site.llvm(types.intp)(1 if _side_by_side(kind) else _vector(kind).lanes)


@instruction(lambda entries, number: _vector(entries))
def splat(site: Site, entries: Value, number: Value) -> Value:
    """A number, or an entry, as a vector that suits ``entries``."""
    return site.convert(number, site.arguments[1], site.result)


@instruction(lambda entries, vector: vector)
def entry_indices(site: Site, entries: Value, like: Value) -> Value:
    """For each lane of a vector such as ``like``, which of its entries the lane belongs to."""
    kind = site.arguments[0]
    lanes_each = _vector(kind).lanes if _side_by_side(kind) else 1
    return like.type([float(lane // lanes_each) for lane in range(like.type.count)])


@instruction(lambda entries, vector: entries.dtype)
def sum_entries(site: Site, entries: Value, vector: Value) -> Value:
    """The entries that a vector holds, summed into one."""
    return vector if _side_by_side(site.arguments[0]) else total(site, vector)


@instruction(lambda vector: VectorType(vector.dtype, WIDE * vector.lanes))
def widen(site: Site, vector: Value) -> Value:
    return site.shuffle(vector, vector, list(range(vector.type.count)) * WIDE)


@instruction(lambda doubles, numbers: VectorType(numbers.dtype, doubles.lanes))
def narrow(site: Site, doubles: Value, numbers: Value) -> Value:
    """A vector of float64, in the dtype of ``numbers``."""
    if site.result == site.arguments[0]:
        return doubles
    return site.builder.fptrunc(doubles, site.llvm(site.result))


@instruction(lambda pointer, like: types.CPointer(like))
def as_array_of(site: Site, pointer: Value, like: Value) -> Value:
    return site.builder.bitcast(pointer, site.llvm(site.result))


@instruction(lambda numbers, count: _vector(numbers))
def load_first(site: Site, numbers: Value, count: Value) -> Value:
    """Up to ``count`` numbers, then zeros. Memory past them is not touched."""
    builder, vector = site.builder, site.llvm(site.result)
    counts = VectorType(types.int32, vector.count)
    lanes = site.llvm(counts)(list(range(vector.count)))
    mask = builder.icmp_signed("<", lanes, site.convert(count, site.arguments[1], counts))
    address = builder.bitcast(numbers, vector.as_pointer())
    return site.call("masked.load.{}.p0", vector, address, INT32(1), mask, vector(None))


@instruction(lambda numbers: _vector(numbers))
def load_unaligned(site: Site, numbers: Value) -> Value:
    address = site.builder.bitcast(numbers, site.llvm(site.result).as_pointer())
    return site.builder.load(address, align=1)


@instruction(lambda numbers, vector: types.none)
def store_unaligned(site: Site, numbers: Value, vector: Value) -> None:
    site.builder.store(vector, site.builder.bitcast(numbers, vector.type.as_pointer()), align=1)


@instruction(lambda tile: tile.dtype)
def row_sums(site: Site, tile: Value) -> Value:
    """For as many vectors as a vector has lanes, the sum of each, in one vector."""
    lanes = site.result.lanes
    rows = [site.builder.load(site.builder.gep(tile, [INT32(row)])) for row in range(lanes)]
    while half := len(rows) // 2:
        # Each row folds in two, and shares a vector with the row half the tile further down.
        kept = [lane + lanes * bool(lane & half) for lane in range(lanes)]
        rows = [
            site.builder.fadd(
                site.shuffle(a, b, kept), site.shuffle(a, b, [k ^ half for k in kept])
            )
            for a, b in zip(rows[:half], rows[half:], strict=True)
        ]
    return rows[0]


@instruction(lambda tile: types.none)
def transpose(site: Site, tile: Value) -> None:
    """Transpose, in place, as many vectors as a vector has lanes: a few perfect shuffles."""
    lanes = site.arguments[0].dtype.lanes
    half = lanes // 2
    slots = [site.builder.gep(tile, [INT32(row)]) for row in range(lanes)]
    rows = [site.builder.load(slot) for slot in slots]
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(half.bit_length()):
        rows = [
            site.shuffle(rows[row], rows[row + half], [lane + start for lane in zipped])
            for row in range(half)
            for start in (0, half)
        ]
    for slot, row in zip(slots, rows, strict=True):
        site.builder.store(row, slot)


@instruction(lambda counter, count: types.int64)
def claim(site: Site, counter: Value, count: Value) -> Value:
    """Add to a counter that threads share, and return what it held."""
    return site.builder.atomic_rmw("add", counter, count, "monotonic")


FLUSH_DENORMALS = 0x8040


@instruction(lambda flags: types.int64)
def swap_denormal_mode(site: Site, flags: Value) -> Value:
    """Set how this thread treats denormals, and return the old setting.

    Attention is full of them, and on x86 each one can cost a hundred cycles.
    """
    builder = site.builder
    if not builder.module.triple.startswith("x86_64"):
        return flags
    slot = cgutils.alloca_once(builder, INT32)
    address = builder.bitcast(slot, cgutils.voidptr_t)
    site.call("x86.sse.stmxcsr", ir.VoidType(), address)
    old = builder.load(slot)
    others = builder.and_(old, INT32(~FLUSH_DENORMALS))
    builder.store(builder.or_(others, builder.trunc(flags, INT32)), slot)
    site.call("x86.sse.ldmxcsr", ir.VoidType(), address)
    return builder.zext(builder.and_(old, INT32(FLUSH_DENORMALS)), flags.type)
