"""The inner loop of exact distances, in LLVM's portable vector instructions."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PAIRS = 4  # measured at once, since one pair alone spends half its time waiting for memory
_SUMS = 8  # running sums for each pair
_AHEAD = 256  # values, since the processor's own prefetching stops at each page
_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)


def _read(builder: Any, start: Any, index: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(start, [index]), kind.as_pointer()), align=1)


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)])


def _spread(builder: Any, number: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(_DOUBLE, 1)(None), number, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, lanes)([0] * lanes))


@intrinsic  # type: ignore[untyped-decorator]
def squared_distances(_: Any, left: Any, right: Any, factors: Any, pairs: Any) -> Any:
    """``squared_distances(left, right, factors, pairs)``: ``|left[i] - right[j]|^2`` in float64.

    ``pairs[0]`` holds PAIRS of i, and ``pairs[1]`` of j. `factors` is None, or for each side an
    array that scales its rows. The order of the sums is fixed, so a pair's result depends neither
    on its place nor on the other pairs.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def array(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        sides, chosen = (array(left, args[0]), array(right, args[1])), array(pairs, args[3])
        width = builder.extract_value(sides[0].shape, 1)
        number = width.type
        indices = [_read(builder, chosen.data, number(at), number) for at in range(2 * PAIRS)]
        rows = [
            builder.gep(sides[at // PAIRS].data, [builder.mul(index, width)])
            for at, index in enumerate(indices)
        ]
        scales = []
        for at, index in enumerate([] if factors == types.none else indices):
            side = array(factors[0], builder.extract_value(args[2], at // PAIRS))
            scales.append(_read(builder, side.data, index, _DOUBLE))

        def add_up(first: Any, stop: Any, lanes: int) -> list[Any]:
            doubles = ir.VectorType(_DOUBLE, lanes)
            sums = [cgutils.alloca_once_value(builder, doubles(None)) for _ in range(PAIRS)]
            with cgutils.for_range_slice(builder, first, stop, number(lanes)) as (column, _):
                ahead = builder.add(column, number(_AHEAD))
                ahead = builder.select(builder.icmp_signed("<", ahead, width), ahead, column)
                for row in rows:
                    _prefetch(builder, builder.gep(row, [ahead]))
                values = [
                    _read(builder, row, column, ir.VectorType(row.type.pointee, lanes))
                    for row in rows
                ]
                values = [v if v.type == doubles else builder.fpext(v, doubles) for v in values]
                for at, scale in enumerate(scales):
                    values[at] = builder.fmul(values[at], _spread(builder, scale, lanes))
                for total, x, y in zip(sums, values[:PAIRS], values[PAIRS:], strict=True):
                    step = builder.fsub(x, y)
                    square = builder.fmul(step, step)
                    builder.store(builder.fadd(builder.load(total), square), total)
            return [
                [builder.extract_element(builder.load(total), _INT(n)) for n in range(lanes)]
                for total in sums
            ]

        whole = builder.and_(width, number(-_SUMS))
        parts = zip(add_up(number(0), whole, _SUMS), add_up(whole, width, 1), strict=True)
        totals = [reduce(builder.fadd, most + rest) for most, rest in parts]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.float64, PAIRS)(left, right, factors, pairs), emit
