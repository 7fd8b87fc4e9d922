"""A Numba type for a SIMD register of float32 values. Numba does not vectorize loops as wide as those of `winograd`."""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

LANES = 16 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 8


class Vector(Protocol):
    """LANES float32 values. A scalar right operand is broadcast to every lane."""

    def __add__(self, other: Vector | float, /) -> Vector: ...
    def __sub__(self, other: Vector | float, /) -> Vector: ...
    def __mul__(self, other: Vector | float, /) -> Vector: ...


def compiled[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Decorate a `function` that only compiled code calls. Omitting the Python wrappers shortens compilation."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(function, error_model="numpy", **no_wrappers, **options))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate `function` like `compiled`, and force LLVM to inline it."""
    return compiled(function, forceinline=True)


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a `function` that Python calls. It releases the GIL, and is cached if a directory is writable."""
    try:
        return cast(Function, njit(function, cache=True, nogil=True))
    except RuntimeError:  # Numba found no writable cache directory.
        return cast(Function, njit(function, nogil=True))


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """`typer` receives the argument types of a call, and returns its signature and a generator of its LLVM code."""
    return cast(Callable[..., Any], intrinsic(typer))


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("Vector")
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))


def _broadcast_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    def to_vector(value: Any, numba_type: Any) -> Any:
        if numba_type == _VECTOR:
            return value
        scalar = context.cast(builder, value, numba_type, types.float32)
        first_lane = builder.insert_element(_FLOATS(None), scalar, _INTS.element(0))
        return builder.shuffle_vector(first_lane, first_lane, _INTS(None))

    return list(map(to_vector, arguments, signature.args, strict=True))


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index = signature.args[0], cgutils.unpack_tuple(builder, arguments[1])
    array = context.make_array(array_type)(context, builder, arguments[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _FLOATS.as_pointer())


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return the LANES values that start at `array[index]`, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.UniTuple(types.intp, array.ndim)), generate


@_intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to the LANES values that start at `array[index]`, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.UniTuple(types.intp, array.ndim), _VECTOR), generate


@_intrinsic
def broadcast(typing: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _VECTOR(scalar), lambda *call: _broadcast_arguments(*call)[0]


@_intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if left > right else otherwise`, per lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _broadcast_arguments(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _VECTOR(left, right, then, otherwise), generate


@_intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, width = arguments[0], LANES
        while width := width // 2:
            swapped = builder.shuffle_vector(values, values, _INTS([lane ^ width for lane in range(LANES)]))
            values = builder.fadd(values, swapped)
        return builder.extract_element(values, _INTS.element(0))

    return types.float32(_VECTOR), generate


@_intrinsic
def shift_to_exponent(typing: Any, vector: Any) -> Any:
    """Shift the lowest bits of each lane of `vector` into the float32 exponent field."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(arguments[0], _INTS), _INTS(23)), _FLOATS)

    return _VECTOR(_VECTOR), generate


def _overload_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Implement `operation` with the LLVM `instruction`. The `contract` flag allows fused multiply-adds."""

    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = _broadcast_arguments(context, builder, signature, arguments)
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _VECTOR(left, right), generate

    overload(operation)(lambda left, right: (lambda left, right: apply(left, right)) if left == _VECTOR else None)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
