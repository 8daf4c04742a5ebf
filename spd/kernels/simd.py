"""Explicit float32 and float64 vectors for numba, which LLVM maps to SIMD registers.

Inside a kernel, ``r = as_rows(array, lanes)`` views a contiguous array as rows of ``len(lanes)``
floats. ``r[i]`` is a vector, ``r[i, c]`` is a scalar, and ``r + i`` starts at row ``i``. Vectors
have ``+ - * /``, and scalars broadcast. Indices are not checked, and the caller keeps arrays alive.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

INT = ir.IntType(32)
_LLVM_TYPES = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}

# Callers omit the typing context, which numba's annotations do not express.
intrinsic: Any = extending.intrinsic
# Steps neither allocate nor own arrays, so they need no reference counts and no Python wrapper.
jit_step = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, and cache the result if a directory is writable."""
    kernel = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # numba found no writable cache directory.
        kernel.enable_caching()
    return kernel


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.scalar, self.width, self.llvm = dtype, width, ir.VectorType(_LLVM_TYPES[dtype], width)
        super().__init__(f"Vector({dtype}, {width})")


class Rows(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.vector, self.llvm = Vector(dtype, width), _LLVM_TYPES[dtype].as_pointer()
        super().__init__(f"Rows({dtype}, {width})")


@register_model(Vector)
@register_model(Rows)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector | Rows) -> None:
        super().__init__(manager, kind, kind.llvm)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.scalar)
    first = builder.insert_element(vector.llvm(None), scalar, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, vector.width)(None))


def _map_lanes(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and code generator of an elementwise operation."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return vector(*kinds), generate


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _map_lanes(lambda ir, *xs: getattr(ir, instruction)(*xs, flags=["contract"]), a, b)

    def select_overload(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None

    for function in operators:
        overload(function, strict=False)(select_overload)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv, operator.itruediv)


def _call_llvm(name: str, *kinds: Any) -> Any:
    def emit(builder: Any, *values: Any) -> Any:
        vector = kinds[0]
        kind = ir.FunctionType(vector.llvm, [vector.llvm] * len(values))
        symbol = f"llvm.{name}.v{vector.width}f{vector.scalar.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return _map_lanes(emit, *kinds)


sqrt = intrinsic(lambda _, x: _call_llvm("sqrt", x))
absolute = intrinsic(lambda _, x: _call_llvm("fabs", x))
copysign = intrinsic(lambda _, x, sign: _call_llvm("copysign", x, sign))


def _emit_select(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)


@intrinsic
def select_less(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Select ``if_true`` in the lanes where ``a < b``, and ``if_false`` elsewhere."""
    return _map_lanes(_emit_select, a, b, if_true, if_false)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the larger value in each lane, and NaN where ``a`` is NaN."""
    return _map_lanes(lambda builder, a, b: _emit_select(builder, a, b, b, a), a, b)


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """Compute float32 :math:`e^x` to 2e-7 for ``x < 88``, clamped at -60 to avoid subnormals."""

    def emit(builder: Any, x: Any) -> Any:
        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        constant, integers = x.type, ir.VectorType(INT, x.type.count)
        x = _emit_select(builder, x, constant(-60.0), constant(-60.0), x)
        # Adding 1.5 * 2**23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits.
        shift = constant(1.5 * 2**23 + 127)
        shifted = multiply_add(x, constant(1 / math.log(2)), shift)
        remainder = multiply_add(builder.fsub(shifted, shift), constant(-math.log(2)), x)
        series = constant(1 / math.factorial(6))
        for power in range(5, -1, -1):
            series = multiply_add(series, remainder, constant(1 / math.factorial(power)))
        two_to_n = builder.shl(builder.bitcast(shifted, integers), integers(23))
        return builder.fmul(series, builder.bitcast(two_to_n, constant))

    return _map_lanes(emit, x) if x.scalar == types.float32 else None


def _define_reductions(combine: Callable[..., Any]) -> tuple[Any, Any]:
    """Define a reduction of all lanes to a scalar, and one within each group of ``len(lanes)``
    lanes that broadcasts its result to the group. Sizes are powers of two."""

    def emit(builder: Any, x: Any, size: int) -> Any:
        count = x.type.count
        while size := size // 2:
            permutation = ir.VectorType(INT, count)([lane ^ size for lane in range(count)])
            x = combine(builder, x, builder.shuffle_vector(x, x, permutation))
        return x

    @intrinsic
    def reduce_lanes(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.extract_element(emit(builder, values[0], x.width), INT(0))

        return x.scalar(x), generate

    @intrinsic
    def reduce_groups(_: Any, x: Any, lanes: Any) -> Any:
        return x(x, lanes), lambda _, builder, __, values: emit(builder, values[0], len(lanes))

    return reduce_lanes, reduce_groups


reduce_sum, reduce_group_sum = _define_reductions(lambda builder, a, b: builder.fadd(a, b))
reduce_max, reduce_group_max = _define_reductions(lambda ir, a, b: _emit_select(ir, a, b, b, a))


@intrinsic
def as_rows(_: Any, array: Any, lanes: Any) -> Any:
    """View an array, or other rows, as rows. The length of the tuple ``lanes`` is part of its
    type, so the width is a compile-time constant."""
    if isinstance(array, Rows):
        return Rows(array.vector.scalar, len(lanes))(array, lanes), lambda *args: args[3][0]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (Rows(array.dtype, len(lanes))(array, lanes), generate) if array.layout == "C" else None


@intrinsic
def get_width(_: Any, r: Any) -> Any:
    """Return the floats per row, as a constant."""
    return types.intp(r), lambda context, *_: context.get_constant(types.intp, r.vector.width)


@intrinsic
def zeros_like(_: Any, r: Any) -> Any:
    """Return a zero vector of the rows' dtype and width."""
    return r.vector(r), lambda *_: r.vector.llvm(None)


def _get_pointer(builder: Any, r: Rows, start: Any, index: Any) -> Any:
    """Return the address of a row, or of the scalar at a ``(row, lane)`` index."""
    is_row = isinstance(index.type, ir.IntType)
    row, lane = (index, index.type(0)) if is_row else cgutils.unpack_tuple(builder, index)
    start = builder.gep(start, [builder.mul(row, row.type(r.vector.width))], inbounds=True)
    return builder.gep(start, [lane], inbounds=True)


@intrinsic
def _advance(_: Any, r: Any, index: Any) -> Any:
    return r(r, types.intp), lambda context, builder, _, values: _get_pointer(builder, r, *values)


@intrinsic
def _load(_: Any, r: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(_get_pointer(builder, r, *values), kind), align=4)

    if isinstance(index, types.BaseTuple):
        return r.vector.scalar(r, types.UniTuple(types.intp, 2)), generate
    return r.vector(r, types.intp), generate


@intrinsic
def _store(_: Any, r: Any, index: Any, value: Any) -> Any:
    def store_vector(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_get_pointer(builder, r, *values[:2]), r.vector.llvm.as_pointer())
        builder.store(_as_vector(context, builder, values[2], value, r.vector), pointer, align=4)

    def store_scalar(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_pointer(builder, r, *values[:2]))

    if isinstance(index, types.BaseTuple):
        return types.void(r, types.UniTuple(types.intp, 2), r.vector.scalar), store_scalar
    return types.void(r, types.intp, value), store_vector


@overload(operator.add, strict=False)
def _add(r: Any, index: Any) -> Any:
    return (lambda r, index: _advance(r, index)) if isinstance(r, Rows) else None


@overload(operator.getitem, strict=False)
def _get_item(r: Any, index: Any) -> Any:
    return (lambda r, index: _load(r, index)) if isinstance(r, Rows) else None


@overload(operator.setitem, strict=False)
def _set_item(r: Any, index: Any, value: Any) -> Any:
    return (lambda r, index, value: _store(r, index, value)) if isinstance(r, Rows) else None
