"""SIMD intrinsics that treat a short matrix row as one LLVM vector, so that it stays in registers.

Numba keeps a scratch array in memory and checks it for aliasing in every loop, which costs several times
the arithmetic on a row of 32 floats. LLVM lowers the vectors to the instructions of the host CPU.

The row width must be a compile-time constant, so it is passed as the length of the tuple `lanes`.
Rows support elementwise `+`, `-` and `*`. The left operand may be a scalar of the same dtype.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FASTMATH = ("reassoc", "contract", "nsz")


class _RowType(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Row({dtype}, {width})")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _RowType) -> None:
        super().__init__(manager, row, ir.VectorType(manager.lookup(row.dtype).get_value_type(), row.width))


def _get_row_pointer(context: Any, builder: Any, matrix: Any, value: Any, index: Any, row: _RowType) -> Any:
    data = context.make_array(matrix)(context, builder, value).data
    start = builder.gep(data, [builder.mul(index, index.type(row.width))])
    return builder.bitcast(start, context.get_value_type(row).as_pointer())


def _broadcast_scalar(builder: Any, value: Any, vector: ir.VectorType) -> Any:
    if value.type == vector:
        return value
    first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


@intrinsic
def zero_row(_: Any, matrix: Any, lanes: Any) -> Any:
    """Return a row of zeros with the dtype of `matrix`."""
    row = _RowType(matrix.dtype, len(lanes))
    return row(matrix, lanes), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def load_row(_: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """Return `matrix[index]`. The matrix must be C-contiguous."""
    row = _RowType(matrix.dtype, len(lanes))

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _get_row_pointer(context, builder, matrix, args[0], args[1], row)
        return builder.load(address, align=row.dtype.bitwidth // 8)

    return (row(matrix, types.intp, lanes), emit_ir) if matrix.layout == "C" else None


@intrinsic
def store_row(_: Any, matrix: Any, index: Any, row: Any) -> Any:
    """Set `matrix[index] = row`. The matrix must be C-contiguous."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _get_row_pointer(context, builder, matrix, args[0], args[1], row)
        builder.store(args[2], address, align=row.dtype.bitwidth // 8)

    return (types.void(matrix, types.intp, row), emit_ir) if matrix.layout == "C" else None


@intrinsic
def sum_row(_: Any, row: Any) -> Any:
    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        dtype = context.get_value_type(row.dtype)
        name = f"llvm.vector.reduce.fadd.v{row.width}f{row.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(dtype, [dtype, args[0].type]), name)
        return builder.call(function, [dtype(0), args[0]], fastmath=_FASTMATH)

    return row.dtype(row), emit_ir


@intrinsic
def mask_nonpositive(_: Any, condition: Any, row: Any) -> Any:
    """Return `row` with zeros where `condition <= 0`."""

    def emit_ir(_: Any, builder: Any, __: Any, args: Any) -> Any:
        zero = args[0].type(None)
        return builder.select(builder.fcmp_unordered(">", args[0], zero), args[1], zero)

    return row(condition, row), emit_ir


@intrinsic
def count_set_bits(_: Any, word: Any) -> Any:
    """Return the population count of the integer `word`."""
    return word(word), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def prefetch_row(_: Any, array: Any, index: Any, offset: Any) -> Any:
    """Prefetch the cache line `offset` bytes into `array[index]`. An out-of-bounds address is safe."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> None:
        view, int32 = context.make_array(array)(context, builder, args[0]), ir.IntType(32)
        byte_offset = builder.add(builder.mul(args[1], builder.extract_value(view.strides, 0)), args[2])
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [byte_offset])
        signature = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        # The flags select a read, all cache levels, and the data cache.
        prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(prefetch, [address, *map(int32, (0, 3, 1))])

    return types.void(array, types.intp, types.intp), emit_ir


def _overload_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def emit_ir(_: Any, builder: Any, __: Any, args: Any) -> Any:
            left_vector = _broadcast_scalar(builder, args[0], args[1].type)
            return getattr(builder, instruction)(left_vector, args[1], flags=_FASTMATH)

        return right(left, right), emit_ir

    @overload(python_operator)
    def select_overload(left, right):  # type: ignore[no-untyped-def]  # Numba requires the lambda's signature
        if isinstance(right, _RowType) and left in (right, right.dtype):
            return lambda left, right: apply_instruction(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
