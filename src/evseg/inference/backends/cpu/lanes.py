"""A vector of 32 floats for Numba, which lives in the CPU's vector registers.

Numba has no bfloat16 and cannot reach the CPU's bfloat16 dot product, so these few operations are written in
LLVM's own terms. Arrays are contiguous and indexed as if flat, without bounds checks. They hold float32, or,
if the CPU has AVX-512 bf16, bfloat16 as uint16. A *word* is 32 bits of either: one number, or two.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

LANES = 32

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
HAS_AVX512, HAS_BFLOAT16, HAS_AMX = (name in _FEATURES for name in ("+avx512f", "+avx512bf16", "+amx-bf16"))
HAS_AVX2 = "+avx2" in _FEATURES

_INT = ir.IntType(32)
_FLOATS, _INTS, _SHORTS = (ir.VectorType(item, LANES) for item in (ir.FloatType(), _INT, ir.IntType(16)))


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _FLOATS))


def _operation(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from Numba. Arrays arrive as pointers, and floats as lanes."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = []
            for index, kind in enumerate(signature.args[0]):
                value = builder.extract_value(packed[0], index)
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value).data
                elif isinstance(kind, types.Float):
                    value = _repeat(builder, context.cast(builder, value, kind, types.float32), LANES)
                values.append(value)
            return emit(builder, *values) or context.get_dummy_value()

        return intrinsic(lambda _, *kinds: (returns(types.StarArgTuple.from_types(kinds)), generate))

    return define


@_operation(_LANES)
def splat(builder: Any, value: Any) -> Any:
    return value


@_operation(types.int32)
def per_word(builder: Any, array: Any) -> Any:
    return _INT(1 if _is_float32(array) else 2)


@_operation(_LANES)
def load(builder: Any, array: Any, index: Any) -> Any:
    if _is_float32(array):
        return _read(builder, array, index, _FLOATS)
    widened = builder.zext(_read(builder, array, index, _SHORTS), _INTS)
    return builder.bitcast(builder.shl(widened, _INTS(16)), _FLOATS)


@_operation(types.void)
def store(builder: Any, array: Any, index: Any, values: Any) -> None:
    if not _is_float32(array):
        low, high = _halves(builder, values)
        values = _call(builder, "x86.avx512bf16.cvtne2ps2bf16.512", _SHORTS, high, low)
    _write(builder, array, index, values)


@_operation(types.void)
def store_pairs(builder: Any, array: Any, index: Any, first: Any, second: Any) -> None:
    """In words, as `dot` takes its right side: in turn as float32, and interleaved as bfloat16."""
    if _is_float32(array):
        _write(builder, array, index, first)
        _write(builder, array, builder.add(index, index.type(LANES)), second)
        return
    low, high = (builder.add(builder.bitcast(part, _INTS), _INTS(0x8000)) for part in (first, second))
    _write(
        builder, array, index, builder.or_(builder.lshr(low, _INTS(16)), builder.and_(high, _INTS(-1 << 16)))
    )


@_operation(_LANES)
def dot(builder: Any, sums: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """`sums`, plus the dot product of the word at `left[i]` with each of the 32 words at `right[j]`."""
    if _is_float32(left):
        factor = _repeat(builder, _read(builder, left, i, ir.FloatType()), LANES)
        return _call(builder, "fmuladd.v32f32", _FLOATS, factor, _read(builder, right, j, _FLOATS), sums)
    pair = builder.bitcast(_repeat(builder, _read(builder, left, i, _INT), LANES // 2), _SHORTS)
    halves = zip(_halves(builder, sums), _halves(builder, _read(builder, right, j, _INTS)), strict=True)
    low, high = (
        _call(builder, "x86.avx512bf16.dpbf16ps.512", half.type, half, builder.bitcast(pairs, _SHORTS), pair)
        for half, pairs in halves
    )
    return builder.shuffle_vector(low, high, _INTS(list(range(LANES))))


@_operation(_LANES)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(_LANES)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation(_LANES)
def round_to_integer(builder: Any, values: Any) -> Any:
    return _call(builder, "rint.v32f32", _FLOATS, values)


@_operation(_LANES)
def power_of_two(builder: Any, integer: Any) -> Any:
    """For integer exponents from -127, which gives 0."""
    exponent = builder.add(builder.fptosi(integer, _INTS), _INTS(127))
    return builder.bitcast(builder.shl(exponent, _INTS(23)), _FLOATS)


@_operation(types.float32)
def reduce_sum(builder: Any, values: Any) -> Any:
    return _call(builder, "vector.reduce.fadd.v32f32", ir.FloatType(), ir.FloatType()(-0.0), values)


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(_LANES)(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _is_float32(array: Any) -> bool:
    return array.type.pointee == ir.FloatType()


def _read(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(array, [index]), kind.as_pointer()), align=2)


def _write(builder: Any, array: Any, index: Any, values: Any) -> None:
    builder.store(values, builder.bitcast(builder.gep(array, [index]), values.type.as_pointer()), align=2)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _halves(builder: Any, values: Any) -> list[Any]:
    picks = (ir.VectorType(_INT, 16)(list(range(start, start + 16))) for start in (0, 16))
    return [builder.shuffle_vector(values, values, pick) for pick in picks]


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    flags = ("reassoc",) if "reduce" in name else ()
    return builder.call(
        get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, fastmath=flags
    )
