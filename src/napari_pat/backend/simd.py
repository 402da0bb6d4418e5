"""Fixed-width SIMD vectors for Numba, which by itself vectorises neither indirect addressing nor short loops.

The vectors are LLVM's portable ones, so the same kernel compiles to SSE, AVX or NEON. A lane count must be part of a
type, so it is passed as a tuple of that length. Offsets count elements of a C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

intrinsic: Callable[..., Any] = _intrinsic  # Numba's annotation keeps the first parameter, which callers omit


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: Any, count: int):
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector):
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector_type: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices))


@intrinsic
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Return `len(lanes)` consecutive elements of `array`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(_get_pointer(context, builder, signature, arguments, vector_type), align=4)

    return Vector(array.dtype, lanes.count)(array, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to consecutive elements of `array`. An integer array truncates floating-point lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = context.get_value_type(Vector(array.dtype, vector.count))
        value = arguments[2] if array.dtype == vector.dtype else builder.fptosi(arguments[2], vector_type)
        builder.store(value, _get_pointer(context, builder, signature, arguments, vector_type), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def broadcast(_: Any, scalar: Any, like: Any) -> Any:
    """Return a vector of the type of `like` with `scalar` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(arguments[1], arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, vector, vector, [0] * like.count)

    return like(like.dtype, like), generate


def _define_shuffle(get_indices: Callable[[int, int], list[int]]) -> Any:
    """Define a function of two operands that selects lanes; `get_indices` takes the operands' lane counts."""

    @intrinsic
    def shuffle(_: Any, first: Any, second: Any) -> Any:
        indices = get_indices(first.count, second.count)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _shuffle(builder, arguments[0], arguments[first == second], indices)

        return Vector(first.dtype, len(indices))(first, second), generate

    return shuffle


def _define_arithmetic(emit: Callable[..., Any]) -> Any:
    """Define a lane-wise function of two vectors of one type."""

    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        return first(first, first), lambda context, builder, signature, arguments: emit(builder, *arguments)

    return apply


def _define_unary(name: str) -> Any:
    """Define a lane-wise function from the LLVM intrinsic `name`."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
            symbol = f"llvm.{name}.v{vector.count}f{vector.dtype.bitwidth}"
            return builder.call(get_or_insert_function(builder.module, function_type, symbol), arguments)

        return vector(vector), generate

    return apply


def _overload_operator(function: Any, instruction: str) -> None:
    apply = _define_arithmetic(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None)


for _function, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload_operator(getattr(operator, _function), _instruction)

sqrt, floor = _define_unary("sqrt"), _define_unary("floor")
# A NaN in the first operand gives the second, so clamping an index makes it valid.
maximum = _define_arithmetic(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _define_arithmetic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
concatenate = _define_shuffle(lambda count, _: list(range(2 * count)))
# The second operand of these is a tuple with the lane count of the half.
get_low_half = _define_shuffle(lambda _, count: list(range(count)))
get_high_half = _define_shuffle(lambda _, count: list(range(count, 2 * count)))
