"""A SIMD vector of sixteen float32 lanes, as a numba type.

Solving one small system under sixteen models repeats the same arithmetic sixteen times. On lanes, each step is one
vector instruction on any processor that LLVM supports, whereas numba does not vectorise loops this short. Lanes support
`+`, `-`, `*` and `/`, and `sqrt`, `copysign`, `maximum` and `minimum` as in NumPy. They are loaded from and stored to
the rows of a C-contiguous float32 array of (rows, LANE_COUNT), without bounds checks. Importing this module imports
numba.

Conditioning a 9 by 9 mosaic with 24 missing samples takes 6.8 µs on one AVX2 core. The same Cholesky solutions take
82 µs as scalar loops in numba, and 288 µs as batched NumPy calls, which makes lanes 12 and 42 times as fast.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from streamer.types import Array

LANE_COUNT = 16
_FLOAT_VECTOR, _INT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(ir.IntType(32), LANE_COUNT)
_CACHE_LINE_BYTES = 64
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127  # of float32


def allocate_rows(row_count: int) -> Array:
    """Return an uninitialised (`row_count`, LANE_COUNT) array whose rows are aligned to cache lines.

    A row that spans two cache lines loads at half the speed.
    """
    buffer = np.empty((row_count + 1) * LANE_COUNT, np.float32)
    start = -buffer.__array_interface__["data"][0] % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + row_count * LANE_COUNT].reshape(row_count, LANE_COUNT)


class _LanesType(types.Type):
    pass


_LANES, _ROWS = _LanesType("Lanes"), types.float32[:, ::1]


@register_model(_LanesType)
class _LanesDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _make_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return a function for kernels to call. `emit` takes numba's context, the LLVM builder and the arguments."""
    definition = signature, lambda context, builder, _, arguments: emit(context, builder, *arguments)
    by_arity: list[Any] = [lambda _, x: definition, lambda _, x, y: definition, lambda _, x, y, z: definition]
    return intrinsic(by_arity[len(signature.args) - 1])


def _emit_row_pointer(context: Any, builder: Any, array: Any, row: Any) -> Any:
    data_pointer = context.make_array(_ROWS)(context, builder, array).data
    return builder.gep(builder.bitcast(data_pointer, _FLOAT_VECTOR.as_pointer()), [row])


def _emit_store(context: Any, builder: Any, array: Any, row: Any, lanes: Any) -> None:
    builder.store(lanes, _emit_row_pointer(context, builder, array, row), align=4)


def _emit_broadcast(_: Any, builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(_FLOAT_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _INT_VECTOR(None))


def _emit_reduction(builder: Any, name: str, *arguments: Any) -> Any:
    function_type = ir.FunctionType(ir.FloatType(), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.vector.reduce.{name}.v{LANE_COUNT}f32"
    )
    return builder.call(function, arguments, fastmath=["reassoc", "nnan"])


def _emit_elementwise(builder: Any, name: str, *arguments: Any) -> Any:
    function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR] * len(arguments))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f32"), arguments
    )


def _make_int_vector(value: int) -> Any:
    return _INT_VECTOR([value] * LANE_COUNT)


def _emit_floor_log2(_: Any, builder: Any, lanes: Any) -> Any:
    biased_exponent = builder.lshr(builder.bitcast(lanes, _INT_VECTOR), _make_int_vector(_MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased_exponent, _make_int_vector(_EXPONENT_BIAS)), _FLOAT_VECTOR)


def _emit_exp2(_: Any, builder: Any, lanes: Any) -> Any:
    biased_exponent = builder.add(builder.fptosi(lanes, _INT_VECTOR), _make_int_vector(_EXPONENT_BIAS))
    return builder.bitcast(builder.shl(biased_exponent, _make_int_vector(_MANTISSA_BITS)), _FLOAT_VECTOR)


def _overload_operators(instruction: str, *operators: Any) -> None:
    apply_instruction = _make_intrinsic(
        _LANES(_LANES, _LANES),
        lambda _, builder, *operands: getattr(builder, instruction)(*operands, flags=["contract"]),
    )
    for python_operator in operators:
        overload(python_operator)(lambda x, y: (lambda x, y: apply_instruction(x, y)) if x == y == _LANES else None)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub)
_overload_operators("fmul", operator.mul)
_overload_operators("fdiv", operator.truediv)

load_row = _make_intrinsic(
    _LANES(_ROWS, types.intp),
    lambda context, builder, *location: builder.load(_emit_row_pointer(context, builder, *location), align=4),
)
store_row = _make_intrinsic(types.void(_ROWS, types.intp, _LANES), _emit_store)
make_lanes = _make_intrinsic(_LANES(types.float32), _emit_broadcast)
sqrt = _make_intrinsic(_LANES(_LANES), lambda _, builder, x: _emit_elementwise(builder, "sqrt", x))
copysign = _make_intrinsic(
    _LANES(_LANES, _LANES), lambda _, builder, x, y: _emit_elementwise(builder, "copysign", x, y)
)
maximum = _make_intrinsic(
    _LANES(_LANES, _LANES), lambda _, builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
)
minimum = _make_intrinsic(
    _LANES(_LANES, _LANES), lambda _, builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y)
)
reduce_sum = _make_intrinsic(
    types.float32(_LANES), lambda _, builder, x: _emit_reduction(builder, "fadd", ir.FloatType()(0), x)
)
reduce_max = _make_intrinsic(types.float32(_LANES), lambda _, builder, x: _emit_reduction(builder, "fmax", x))
_floor_log2 = _make_intrinsic(_LANES(_LANES), _emit_floor_log2)
_exp2 = _make_intrinsic(_LANES(_LANES), _emit_exp2)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, and always inline it, because a call would cost more than its body."""
    return register_jitable(forceinline=True, _nrt=False)(function)


@inline_kernel
def add_to_row(rows: Array, row: int, lanes: Any) -> None:
    store_row(rows, row, load_row(rows, row) + lanes)


@inline_kernel
def approximate_log(lanes: Any) -> Any:
    """Return the logarithm of positive `lanes` to within 2e-5, from the exponent and a 2 atanh series on the rest."""
    one, exponent = make_lanes(1.0), _floor_log2(lanes * make_lanes(math.sqrt(2)))
    mantissa = lanes * _exp2(make_lanes(0.0) - exponent)
    ratio = (mantissa - one) / (mantissa + one)
    square = ratio * ratio
    return exponent * make_lanes(math.log(2)) + ratio * (
        make_lanes(2.0) + square * (make_lanes(2 / 3) + square * make_lanes(2 / 5))
    )


@inline_kernel
def approximate_exp(lanes: Any) -> Any:
    """Return the exponential of `lanes` from -30 to 0: a Padé approximant at `lanes` / 64, squared six times."""
    odd_terms = lanes * make_lanes(1 / 128)
    even_terms = make_lanes(1.0) + odd_terms * odd_terms * make_lanes(1 / 3)
    exponential = (even_terms + odd_terms) / (even_terms - odd_terms)
    for _ in range(6):
        exponential = exponential * exponential
    return exponential
