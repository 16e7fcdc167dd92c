"""Explicit SIMD for Numba: a value type that holds several float32 lanes.

Numba vectorises a loop only where LLVM may reorder its arithmetic, and cannot keep a row of sums
in registers. These intrinsics emit LLVM's portable vector instructions instead, which it lowers to
AVX-512, AVX2, SSE or NEON. Nothing is reordered (there is no `fastmath`), so NaN keeps its meaning
and a lane's result never depends on its neighbours. A plain number beside lanes stands for itself
in every lane. Indices are flat, and are not checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, registry
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any  # a compiled value of `LanesType`; Python never holds one
Memory = Any  # a C-contiguous array, or a pointer from `pointer_to` or `pointer_at`

F = TypeVar("F", bound=Callable[..., Any])

# The processor that Numba compiles for, which is part of its cache's key.
_TRIPLE, _, _FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()
_ENABLED = set(_FEATURES.split(","))
_CONVERTS_HALVES = _TRIPLE.startswith(("aarch64", "arm64")) or {"+f16c", "+avx"} <= _ENABLED

LANES = 16 if "+avx512f" in _ENABLED else 8  # one register of AVX-512 or AVX2; two of others
LINE = 16  # float32 values in a cache line


def building_block(function: F) -> F:
    """A function that only kernels call. It is compiled into them, and cached with them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(F, njit(forceinline=True, **options)(function))


_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"lanes{count}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.count))


def _intrinsic(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _retyped(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count)


def _constant(kind: Any, number: float) -> Any:
    return ir.Constant(kind, [number] * kind.count)


def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _retyped(value, _INT))


def _floats(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _retyped(value, _FLOAT))


def _shuffled(builder: Any, pair: Sequence[Any], picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(*pair, ir.Constant(ir.VectorType(_INT, len(picks)), [*picks]))


def _spread(context: Any, builder: Any, value: Any, kind: Any, count: int) -> Any:
    if isinstance(kind, LanesType):
        return value
    number = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, 1), None), number, _INT(0))
    return _shuffled(builder, [single] * 2, [0] * count)


def element_address(context: Any, builder: Any, kind: Any, memory: Any, index: Any) -> Any:
    """For intrinsics: the address of an element of an array or behind a pointer."""
    if isinstance(kind, types.Array):
        memory = context.make_array(kind)(context, builder, memory).data
    return builder.gep(memory, [index])


def read_vector(builder: Any, address: Any, element: Any, count: int) -> Any:
    """For intrinsics: an unaligned load."""
    vector = ir.VectorType(element, count)
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)


def write_vector(builder: Any, address: Any, value: Any) -> None:
    """For intrinsics: an unaligned store."""
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _widened(builder: Any, halves: Any) -> Any:
    """float16 bits as float32. Without an instruction for it, LLVM would call a missing routine."""
    floats, ints = _retyped(halves, _FLOAT), _retyped(halves, _INT)
    if _CONVERTS_HALVES:
        return builder.fpext(builder.bitcast(halves, _retyped(halves, ir.HalfType())), floats)
    bits = builder.shl(builder.sext(halves, ints), _constant(ints, 13))
    sign = builder.and_(bits, _constant(ints, -(1 << 31)))
    size = builder.and_(bits, _constant(ints, 0x7FFF << 13))
    finite = _bits(builder, builder.fmul(_floats(builder, size), _constant(floats, 2.0**112)))
    special = builder.icmp_signed(">=", size, _constant(ints, 0x7C00 << 13))
    size = builder.select(special, builder.or_(size, _constant(ints, 0xFF << 23)), finite)
    return _floats(builder, builder.or_(sign, size))


@_intrinsic
def pointer_to(_: Any, address: Any, like: Any) -> Any:
    """``pointer_to(address, like)``: the memory at `address`, with the array `like`'s dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.int64, like), emit


@_intrinsic
def pointer_at(_: Any, memory: Any, index: Any) -> Any:
    """``pointer_at(memory, index)``: the memory from that element on, like a slice but for free."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return element_address(context, builder, memory, args[0], args[1])

    return types.CPointer(memory.dtype)(memory, types.intp), emit


@_intrinsic
def load(_: Any, memory: Any, index: Any, count: Any) -> Any:
    """``load(memory, index, count)``: `count` (a constant) values. uint16 is read as float16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_address(context, builder, memory, args[0], args[1])
        if memory.dtype == types.float32:
            return read_vector(builder, address, _FLOAT, count.literal_value)
        halves = read_vector(builder, address, ir.IntType(16), count.literal_value)
        return _widened(builder, halves)

    if isinstance(count, types.IntegerLiteral) and memory.dtype in (types.float32, types.uint16):
        return LanesType(count.literal_value)(memory, types.intp, count), emit
    return None


@_intrinsic
def store(_: Any, memory: Any, index: Any, value: Any) -> Any:
    """``store(memory, index, lanes)``, into float32 memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write_vector(builder, element_address(context, builder, memory, args[0], args[1]), args[2])

    return (types.void(memory, types.intp, value), emit) if memory.dtype == types.float32 else None


@_intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    """``prefetch(memory, index)``: start to fetch a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = element_address(context, builder, memory, args[0], args[1])
        address = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = _INT(0), _INT(2), _INT(1)
        builder.call(function, [address, read, second_level, data])

    return types.void(memory, types.intp), emit


@_intrinsic
def splat(_: Any, number: Any, count: Any) -> Any:
    """``splat(number, count)``: `count` (a constant) lanes of one number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], number, count.literal_value)

    if isinstance(count, types.IntegerLiteral):
        return LanesType(count.literal_value)(number, count), emit
    return None


@_intrinsic
def join(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """``join(a, b, c, d)``: the lanes of four equally long values, one after the other."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = (_shuffled(builder, args[at : at + 2], range(2 * a.count)) for at in (0, 2))
        return _shuffled(builder, [*halves], range(4 * a.count))

    return LanesType(4 * a.count)(a, a, a, a), emit


def _folded(builder: Any, value: Any, count: int) -> Any:
    while (half := value.type.count // 2) >= count:
        low, high = (_shuffled(builder, [value] * 2, range(at, at + half)) for at in (0, half))
        value = builder.fadd(low, high)
    return value


@_intrinsic
def fold(_: Any, value: Any) -> Any:
    """``fold(lanes)``: their pairwise sums, down to `LANES` of them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _folded(builder, args[0], LANES)

    return LanesType(LANES)(value), emit


@_intrinsic
def total(_: Any, value: Any) -> Any:
    """``total(lanes)``: their sum, taken pairwise in float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubles = builder.fpext(args[0], _retyped(args[0], ir.DoubleType()))
        return builder.extract_element(_folded(builder, doubles, 1), _INT(0))

    return types.float64(value), emit


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _emitter(operation: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        operands = zip(args, signature.args, strict=True)
        return operation(builder, *(_spread(context, builder, *pair, count) for pair in operands))

    return emit


def _lanewise(operation: Callable[..., Any]) -> Any:
    """An intrinsic from ``operation(builder, *vectors)``, which takes one to four operands."""

    def typed(*kinds: Any) -> Any:
        return _lanes_among(*kinds)(*kinds), _emitter(operation)

    typers: list[Callable[..., Any]] = [
        lambda _, a: typed(a),
        lambda _, a, b: typed(a, b),
        lambda _, a, b, c: typed(a, b, c),
        lambda _, a, b, c, d: typed(a, b, c, d),
    ]
    return intrinsic(typers[operation.__code__.co_argcount - 2])


def _define_operator(symbol: Any, operation: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _lanes_among(a, b))
    for pair in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(symbol, *pair)(_emitter(operation))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@_lanewise
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    kind = ir.FunctionType(a.type, [a.type] * 3)
    name = f"llvm.fmuladd.v{a.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


@_lanewise
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, and `otherwise` elsewhere."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def extreme(builder: Any, which: str, a: Any, b: Any) -> Any:
    """For intrinsics: "max" or "min" in one instruction, which is undefined on NaN.

    LLVM would turn a comparison and a select into a masked store, which is very slow on AMD.
    """
    kind = ir.FunctionType(a.type, [a.type] * 2)
    name = f"llvm.{which}num.v{a.type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [a, b], fastmath=("nnan", "nsz"))


@_lanewise
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger; undefined where either is NaN."""
    return extreme(builder, "max", a, b)


@_lanewise
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """The smaller; undefined where either is NaN."""
    return extreme(builder, "min", a, b)


@_lanewise
def at_least(builder: Any, a: Any, floor: Any) -> Any:
    """`maximum` for a positive floor. It compares integers, which leaves the multipliers free."""
    a, floor = _bits(builder, a), _bits(builder, floor)
    return _floats(builder, builder.select(builder.icmp_signed(">", a, floor), a, floor))


def _exponent_bits(builder: Any, a: Any) -> Any:
    ints = _retyped(a, _INT)
    shifted = builder.sub(_bits(builder, a), _constant(ints, 0x3F3504F3))  # the root of a half
    return builder.and_(shifted, _constant(ints, -(1 << 23)))


@_lanewise
def exponent(builder: Any, a: Any) -> Any:
    """The whole number nearest to log2(a), for a positive normal a."""
    bits = _exponent_bits(builder, a)
    return builder.sitofp(builder.ashr(bits, _constant(bits.type, 23)), a.type)


@_lanewise
def mantissa(builder: Any, a: Any) -> Any:
    """a / 2^exponent(a), which lies between the roots of a half and of two."""
    return _floats(builder, builder.sub(_bits(builder, a), _exponent_bits(builder, a)))


@_lanewise
def power_of_two(builder: Any, a: Any) -> Any:
    """2^(n - 127), where n, from 1 to 254, is in the lowest nine bits of a. It is 0 for n = 0."""
    return _floats(builder, builder.shl(_bits(builder, a), _constant(_retyped(a, _INT), 23)))
