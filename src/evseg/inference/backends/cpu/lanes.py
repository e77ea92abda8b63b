"""A vector of 32 floats for Numba, which lives in the CPU's vector registers.

Numba has no bfloat16 and cannot reach the CPU's dot products, so these few operations are written in LLVM's
own terms. Arrays are contiguous and indexed as if flat, without bounds checks. They hold float32. With AVX2
they may hold int16 or int8, and with AVX-512 bf16, bfloat16 as uint16. A *word* is 32 bits of numbers.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import config, types
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from evseg.core.runtime.threads import WORKERS

LANES = 32

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
HAS_AVX512, HAS_BFLOAT16, HAS_AMX = (name in _FEATURES for name in ("+avx512bw", "+avx512bf16", "+amx-bf16"))
HAS_AVX2, HAS_VNNI = (name in _FEATURES for name in ("+avx2", "+avx512vnni"))
KERNELS_WIN = HAS_BFLOAT16 or (HAS_AVX2 and WORKERS <= 4)
"""A kernel runs on one core. In int16 it does the work of two, which is all that a window gets of four."""

_DEPTHS = {types.float32: 1, types.uint16: 2, types.int16: 2, types.int8: 4 if HAS_VNNI else 8}
_ADD_PRODUCTS = "x86.avx512.pmaddw.d.512" if HAS_AVX512 else "x86.avx2.pmadd.wd"
_ADD_BYTE_PRODUCTS = "x86.avx512.pmaddubs.w.512" if HAS_AVX512 else "x86.avx2.pmadd.ub.sw"
_INT = ir.IntType(32)
_FLOATS, _INTS, _SHORTS = (ir.VectorType(item, LANES) for item in (ir.FloatType(), _INT, ir.IntType(16)))


class _Array(NamedTuple):
    data: Any
    dtype: Any


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _FLOATS))


def _operation(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from Numba. Floats arrive as lanes."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = []
            for index, kind in enumerate(signature.args[0]):
                value = builder.extract_value(packed[0], index)
                if isinstance(kind, types.Array):
                    value = _Array(context.make_array(kind)(context, builder, value).data, kind.dtype)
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
def per_dot(builder: Any, array: Any) -> Any:
    """How many numbers of a row one `dot` takes."""
    return _INT(_DEPTHS[array.dtype])


@_operation(_LANES)
def load(builder: Any, array: Any, index: Any) -> Any:
    if array.dtype == types.float32:
        return _read(builder, array, index, _FLOATS)
    if array.dtype == types.int16:
        return builder.sitofp(_read(builder, array, index, _SHORTS), _FLOATS)
    widened = builder.zext(_read(builder, array, index, _SHORTS), _INTS)
    return builder.bitcast(builder.shl(widened, _INTS(16)), _FLOATS)


@_operation(types.void)
def store(builder: Any, array: Any, index: Any, values: Any) -> None:
    if array.dtype == types.uint16:
        low, high = _parts(builder, values, 2)
        values = _call(builder, "x86.avx512bf16.cvtne2ps2bf16.512", _SHORTS, high, low)
    elif array.dtype != types.float32:
        values = builder.trunc(_rounded(builder, values), ir.VectorType(array.data.type.pointee, LANES))
    _write(builder, array, index, values)


@_operation(types.void)
def store_pairs(builder: Any, array: Any, index: Any, first: Any, second: Any) -> None:
    """In words, as `dot` takes its right side: in turn as float32, and otherwise interleaved."""
    if array.dtype == types.float32:
        _write(builder, array, index, first)
        _write(builder, array, builder.add(index, index.type(LANES)), second)
        return
    low, high = (
        builder.shl(_rounded(builder, part), _INTS(16))
        if array.dtype == types.int16
        else builder.add(builder.bitcast(part, _INTS), _INTS(0x8000))
        for part in (first, second)
    )
    _write(
        builder, array, index, builder.or_(builder.lshr(low, _INTS(16)), builder.and_(high, _INTS(-1 << 16)))
    )


@_operation(_LANES)
def dot(builder: Any, sums: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """`sums`, plus the dot product of the word at `left[i]` with each of the 32 words at `right[j]`.

    Sums of integers are integers, until `to_floats`. Bytes on the left count from 0 to 255. Without VNNI
    it takes two words of bytes, and adds their first pairs in 16 bits, and their second pairs likewise.
    """
    if left.dtype == types.float32:
        factor = _repeat(builder, _read(builder, left, i, ir.FloatType()), LANES)
        return _call(builder, "fmuladd.v32f32", _FLOATS, factor, _read(builder, right, j, _FLOATS), sums)
    registers = 2 if HAS_AVX512 else 4
    products = []
    for later in range(0, _DEPTHS[left.dtype], 32 // left.dtype.bitwidth):
        word = _read(builder, left, builder.add(i, i.type(later)), _INT)
        words = _read(builder, right, builder.add(j, j.type(later * LANES)), _INTS)
        word = _repeat(builder, word, LANES // registers)
        products.append([(word, part) for part in _parts(builder, words, registers)])
    parts = zip(_parts(builder, sums, registers), *products, strict=True)
    return _joined(builder, [_dot(builder, left.dtype, *part) for part in parts])


def _dot(builder: Any, dtype: Any, sums: Any, *operands: tuple[Any, Any]) -> Any:
    """For one register of sums."""
    (left, right), count = operands[0], sums.type.count
    words, shorts, octets = (ir.VectorType(ir.IntType(bits), count * 32 // bits) for bits in (32, 16, 8))
    if dtype == types.uint16:
        pairs = builder.bitcast(right, shorts), builder.bitcast(left, shorts)
        return _call(builder, "x86.avx512bf16.dpbf16ps.512", sums.type, sums, *pairs)
    totals = builder.bitcast(sums, words)
    if dtype == types.int8 and HAS_VNNI:
        totals = _call(builder, "x86.avx512.vpdpbusd.512", words, totals, left, right)
        return builder.bitcast(totals, sums.type)
    if dtype == types.int8:
        first, second = (
            _call(builder, _ADD_BYTE_PRODUCTS, shorts, *(builder.bitcast(side, octets) for side in sides))
            for sides in operands
        )
        left, right = builder.add(first, second), shorts(1)
    pairs = builder.bitcast(left, shorts), builder.bitcast(right, shorts)
    return builder.bitcast(builder.add(totals, _call(builder, _ADD_PRODUCTS, words, *pairs)), sums.type)


@_operation(_LANES)
def to_floats(builder: Any, sums: Any, operand: Any) -> Any:
    """The sums of `dot`, given either of its arrays."""
    is_integer = operand.dtype in (types.int8, types.int16)
    return builder.sitofp(builder.bitcast(sums, _INTS), _FLOATS) if is_integer else sums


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


@_operation(types.float32)
def reduce_max(builder: Any, values: Any) -> Any:
    return _call(builder, "vector.reduce.fmax.v32f32", ir.FloatType(), values)


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(_LANES)(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _rounded(builder: Any, values: Any) -> Any:
    return builder.fptosi(_call(builder, "rint.v32f32", _FLOATS, values), _INTS)


def _read(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.load(_pointer(builder, array, index, kind), align=1)


def _write(builder: Any, array: Any, index: Any, values: Any) -> None:
    builder.store(values, _pointer(builder, array, index, values.type), align=1)


def _pointer(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _parts(builder: Any, values: Any, count: int) -> list[Any]:
    size = LANES // count
    return [builder.shuffle_vector(values, values, _run(start, size)) for start in range(0, LANES, size)]


def _joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(builder, parts[: len(parts) // 2]), _joined(builder, parts[len(parts) // 2 :])
    return builder.shuffle_vector(low, high, _run(0, 2 * low.type.count))


def _run(start: int, size: int) -> Any:
    return ir.VectorType(_INT, size)(list(range(start, start + size)))


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    flags = ("reassoc", "nnan") if "reduce" in name else ()
    return builder.call(
        get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, fastmath=flags
    )
