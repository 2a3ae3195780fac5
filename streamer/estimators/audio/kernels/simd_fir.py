"""The inner loop of every filter in `filters`, written in LLVM IR because numba cannot express it.

A filter computes `sums[t] = sum over i of weights[i] * signal[t + i * stride]`. Numba vectorises one loop only, so each
product costs a load, and the loads limit the throughput. Here the sums for a *strip* of `strip_length` consecutive t
are one vector, which stays in registers during the loop over the weights. A second strip starts
`strip_length * stride` samples later, so that one load serves both:

    for step in range(len(weights) + strip_length):
        samples = signal[start + step * stride :][:strip_length]
        first += weights[step] * samples                  # if the index is in range
        second += weights[step - strip_length] * samples  # likewise

Every sum is accumulated in the order of the weights, whatever the width of the processor's vectors.

On an AMD EPYC with AVX2, `filters.compute_correlation` is faster than `numpy.correlate` by these measured factors:

    weights    outputs    factor
         28        640       4.3
         97       2880       3.5
        350       2400       3.3
        640        512       2.8
       2000        128       2.2
"""

from typing import Any

from streamer.estimators.kernel import jit_intrinsic


def _select_strip_length() -> int:
    """Return the maximum length at which both strips fit in registers. Spilling them would halve the speed."""
    from numba.core.codegen import get_host_cpu_features

    return 32 if "+avx512f" in get_host_cpu_features() else 16


@jit_intrinsic
def get_strip_length(_: Any) -> Any:
    """Return this processor's strip length as a compile-time constant. Only kernels can call this."""
    from numba import types

    return types.intp(), lambda context, *_: context.get_constant(types.intp, _select_strip_length())


@jit_intrinsic
def filter_strip_pair(_: Any, weights: Any, signal: Any, stride: Any, sums: Any, start: Any) -> Any:
    """Set `sums[t]` to the sum of `weights[i] * signal[t + i * stride]`, in the strip at `start` and its second strip.

    Only kernels can call this. No bounds are checked: `signal` and `sums` must extend to the end of the second strip.
    """
    from numba import types

    array_type, index_type = types.float64[::1], types.intp
    return types.void(array_type, array_type, index_type, array_type, index_type), _emit_filter_loop


def _emit_filter_loop(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """Emit the loop in the module docstring. A strip is identified by its `delay`: `step` minus its weight index."""
    from llvmlite import ir
    from numba.core import cgutils

    (weights, signal, stride, sums, start), strip_length = arguments, _select_strip_length()
    weights, signal, sums = (
        context.make_array(signature.args[1])(context, builder, array) for array in (weights, signal, sums)
    )
    strip_type, mask_type = ir.VectorType(ir.DoubleType(), strip_length), ir.VectorType(ir.IntType(32), strip_length)
    zero, one, second_delay, weight_count = start.type(0), start.type(1), start.type(strip_length), weights.nitems
    accumulators = {delay: cgutils.alloca_once_value(builder, strip_type(None)) for delay in (0, strip_length)}

    def emit_address(array: Any, step: Any) -> Any:
        index = builder.add(start, builder.mul(step, stride))
        return builder.bitcast(builder.gep(array.data, [index]), strip_type.as_pointer())

    def emit_accumulation(start_step: Any, stop_step: Any, *delays: int) -> None:
        with cgutils.for_range_slice(builder, start_step, stop_step, one) as (step, _):
            samples = builder.load(emit_address(signal, step), align=8)
            for delay in delays:
                weight = builder.load(builder.gep(weights.data, [builder.sub(step, start.type(delay))]))
                first_lane_weight = builder.insert_element(strip_type(None), weight, zero)
                broadcast_weight = builder.shuffle_vector(first_lane_weight, first_lane_weight, mask_type(None))
                product = builder.fmul(broadcast_weight, samples, flags=["contract"])
                builder.store(
                    builder.fadd(builder.load(accumulators[delay]), product, flags=["contract"]), accumulators[delay]
                )

    # Three loops, so that none has a branch: the steps for the first strip only, for both, and for the second only.
    is_short_filter = builder.icmp_signed("<", weight_count, second_delay)
    emit_accumulation(zero, builder.select(is_short_filter, weight_count, second_delay), 0)
    emit_accumulation(second_delay, weight_count, 0, strip_length)
    emit_accumulation(
        builder.select(is_short_filter, second_delay, weight_count),
        builder.add(weight_count, second_delay),
        strip_length,
    )
    for delay, accumulator in accumulators.items():
        builder.store(builder.load(accumulator), emit_address(sums, start.type(delay)), align=8)
