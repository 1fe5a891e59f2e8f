"""An array that remembers which of its zeros stand for None, through whatever NumPy does to it.

A batch gives one out for a column that has gaps. Beside its values it keeps one code for each
element, and whatever moves the values moves the codes in the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# Each element's code. VALUE marks a real value. A number from 1 up marks a gap, and says which of
# `Gaps.levels` is None there.
VALUE = 0
LEVEL_BITS = 0x3F
SHIFTED = 0x40  # Added to a gap that arithmetic in place has made something other than zero.
UNSURE = 0x80  # It may be a gap: it came through something that we cannot follow.

_PATH_KEY = "typedrecord_gaps"


class Gaps(NamedTuple):
    """Where a column's gaps are.

    `levels` has the paths of the optional values around the column's values, from the outermost in.
    """

    path: str
    levels: tuple[str, ...]
    codes: NDArray[np.uint8]
    is_condition: bool = False  # The result of comparing a column, which is not itself one.

    def moved(self, move: Callable[[Any], Any]) -> Gaps:
        return self._replace(codes=np.asarray(move(self.codes)))

    def codes_beside(self, other: Gaps) -> NDArray[np.uint8]:
        """Return these codes for use together with `other`'s.

        The levels of one column mean nothing in another, so there each gap becomes UNSURE.
        """
        if (self.path, self.levels) == (other.path, other.levels):
            return self.codes
        return np.where(self.codes == VALUE, VALUE, UNSURE).astype(np.uint8)


def _rearranging(name: str) -> Any:
    """Wrap an ndarray method that only moves elements, so that it moves their codes too."""

    def method(self: GappedArray, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        result = self._moved(lambda array: getattr(array, name)(*map(plain, args), **kwargs))
        if out is not None:
            out[...] = result
        return result if out is None else out

    return functools.wraps(getattr(np.ndarray, name))(method)


class GappedArray(np.ndarray[Any, Any]):
    """A NumPy array with zeros where the value is None, and a record of where that is."""

    _gaps: Gaps | None = None
    _gaps_if_copied: Gaps | None = None  # NumPy does not say whether it rearranged the source.
    _gave_out_a_gap = False

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, np.ma.MaskedArray):  # `np.ma` computes on such views of its data.
            if (column := column_under(source)) is not None:
                self._gaps = column.gaps
            else:  # Only its own mask says where the gaps are.
                self._gaps = Gaps("", (), np.zeros(self.shape, np.uint8))
        elif isinstance(source, GappedArray) and self.base is None and self.shape == source.shape:
            self._gaps_if_copied = source.gaps.moved(np.copy)

    @property
    def gaps(self) -> Gaps:
        if self._gaps is None or self._gaps.codes.shape != self.shape:
            path = source_path(np.asarray(self)) or ""
            self._gaps = Gaps(path, (), np.full(self.shape, UNSURE, np.uint8))
        return self._gaps

    @property
    def dtype(self) -> Any:
        """Without the path, which must not pass to an array that only borrows this dtype."""
        return _unmarked(np.asarray(self).dtype)

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        np.ndarray.dtype.__set__(self, dtype)  # type: ignore[attr-defined]

    def _moved(self, move: Callable[[Any], Any]) -> Any:
        return with_gaps(move(plain(self)), self.gaps.moved(move))

    def __getitem__(self, key: Any) -> Any:
        key = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
        values, gaps = plain(self)[key], self.gaps
        if isinstance(codes := gaps.codes[key], np.ndarray):
            return with_gaps(values, gaps._replace(codes=codes))
        self._gave_out_a_gap |= bool(codes)
        return values

    def __setitem__(self, key: Any, value: Any) -> None:
        condition = key
        key = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
        codes: Any = _unshifted(_codes_of(value, self.gaps))
        if self._gave_out_a_gap and isinstance(value, np.generic | str | bytes):
            codes = UNSURE  # As in `column[0] = column[1]`: a scalar cannot say that it is a gap.
        if _is_condition(condition):  # `column[column < 0] = 0` does not mean to fill the gaps.
            compared = condition.gaps.codes[key] != VALUE
            codes = np.where(compared, _unshifted(self.gaps.codes[key]), codes)
        plain(self)[key] = plain(value)
        self.gaps.codes[key] = codes

    def __iter__(self) -> Iterator[Any]:
        return iter(plain(self)) if self.ndim < 2 else map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outputs = kwargs.get("out", ())
        arguments = {name: _all_plain(value) for name, value in kwargs.items()}
        result = getattr(ufunc, method)(*map(plain, inputs), **arguments)
        sources = [value.gaps for value in inputs if isinstance(value, GappedArray)]
        elementwise = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
        if outputs:
            for output in outputs:
                if isinstance(output, GappedArray):
                    output._overwritten(inputs, kwargs.get("where", True), elementwise)
            return outputs[0] if len(outputs) == 1 else outputs
        if not elementwise or not sources or type(result) is not np.ndarray:
            return result
        gaps = sources[0]._replace(codes=_combined(inputs, sources[0], result.shape))
        if result.dtype.kind != "b" or all(np.asarray(v).dtype.kind == "b" for v in inputs):
            return with_gaps(result, gaps)
        # `column == 0` and `isnan(column)` ask about the zeros themselves.
        orders = ufunc in (np.less, np.less_equal, np.greater, np.greater_equal)
        return with_gaps(result, gaps._replace(is_condition=True)) if orders else result

    def _overwritten(self, inputs: tuple[Any, ...], where: Any, elementwise: bool) -> None:
        """Update the codes after a ufunc has written into this array.

        `column -= mean` leaves a gap a gap, but `column += other` may have been meant to fill it.
        """
        if not elementwise:
            self.gaps.codes[...] = UNSURE
            return
        codes = _combined(inputs, self.gaps, self.shape)
        is_shift = all(value is self or np.shape(value) in ((), self.shape[1:]) for value in inputs)
        if is_shift and where is True:
            codes[(codes & LEVEL_BITS) != VALUE] |= SHIFTED
        np.copyto(self.gaps.codes, codes, where=plain(where))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _MAKE_NEW:
            new = function(*map(plain, args), **{k: plain(v) for k, v in kwargs.items()})
            return with_gaps(new, self.gaps._replace(codes=np.zeros(new.shape, np.uint8)))
        if function not in _PARAMETERS or "out" in kwargs:
            return super().__array_function__(function, types, args, kwargs)
        names = _PARAMETERS[function]
        given = dict(enumerate(args)) | kwargs
        data = {key for i, name in enumerate(names) if name for key in (i, name)} & given.keys()

        def call(convert: Callable[[Any], Any], without: tuple[str, ...] = ()) -> Any:
            ready = {k: convert(v) if k in data else plain(v) for k, v in given.items()}
            keywords = {name: ready[name] for name in kwargs if name not in without}
            return function(*(ready[index] for index in range(len(args))), **keywords)

        result = call(_all_plain)
        first = next((gaps for key in given if key in data for gaps in _gaps_in(given[key])), None)
        in_place = result is None
        if first is None or (in_place and not isinstance(given.get(0), GappedArray)):
            return result
        if in_place:
            first = given[0].gaps
        codes = call(lambda value: _codes_of(value, first), without=("dtype", "casting"))
        if function is np.where and _is_condition(given[0]):
            compared = given[0].gaps.codes_beside(first)
            codes = np.where(compared == VALUE, codes, compared)
        return None if in_place else with_gaps(result, first._replace(codes=codes))

    compress = _rearranging("compress")
    copy = _rearranging("copy")
    flatten = _rearranging("flatten")
    ravel = _rearranging("ravel")
    repeat = _rearranging("repeat")
    reshape = _rearranging("reshape")
    squeeze = _rearranging("squeeze")
    swapaxes = _rearranging("swapaxes")
    take = _rearranging("take")
    transpose = _rearranging("transpose")

    @property
    def T(self) -> Any:
        return self.transpose()

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        values = plain(self)
        cast = values.astype(*args, **kwargs)
        return self if cast is values else with_gaps(cast, self.gaps.moved(np.copy))

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        rounded = with_gaps(plain(self).round(decimals), self.gaps.moved(np.copy))
        if out is not None:
            out[...] = rounded
        return rounded if out is None else out

    def view(self, *args: Any, **kwargs: Any) -> Any:
        return super().view(*args, **kwargs) if args or kwargs else self[...]

    def fill(self, value: Any) -> None:
        plain(self).fill(value)
        self.gaps.codes.fill(VALUE)

    def put(self, indices: Any, values: Any, mode: Any = "raise") -> None:
        plain(self).put(indices, plain(values), mode)
        self.gaps.codes.put(indices, _codes_of(values, self.gaps), mode)

    def sort(self, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.take_along_axis(self, plain(self).argsort(axis, *args, **kwargs), axis)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        plain(self).partition(*args, **kwargs)
        self.gaps.codes.fill(UNSURE)

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        return plain(self).argsort(*args, **kwargs)

    def __copy__(self) -> Self:
        copied: Self = self.copy()
        return copied

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return with_gaps, (plain(self), self.gaps)

    def __repr__(self) -> str:
        return repr(plain(self))


# Functions that only move elements, with the parameters that hold those, each at its position.
_PARAMETERS: dict[Any, tuple[str, ...]] = {
    np.append: ("arr", "values"),
    np.broadcast_to: ("array",),
    np.column_stack: ("tup",),
    np.concatenate: ("arrays",),
    np.copy: ("a",),
    np.copyto: ("dst", "src"),
    np.delete: ("arr",),
    np.hstack: ("tup",),
    np.insert: ("arr", "", "values"),
    np.nan_to_num: ("x",),
    np.place: ("arr", "", "vals"),
    np.putmask: ("a", "", "values"),
    np.resize: ("a",),
    np.roll: ("a",),
    np.stack: ("arrays",),
    np.tile: ("A",),
    np.vstack: ("tup",),
    np.where: ("", "x", "y"),
}
_MAKE_NEW = frozenset({np.empty_like, np.full_like, np.ones_like, np.zeros_like})


def with_gaps(values: Any, gaps: Gaps) -> Any:
    """A view of `values` that has these gaps. A scalar can have none, and stays as it is."""
    if type(values) is not np.ndarray:
        return values
    if gaps.path and not gaps.is_condition:
        # `np.array(column)` drops a subclass, but keeps the dtype and so this mark on it.
        values = values.view(np.dtype(_unmarked(values.dtype), metadata={_PATH_KEY: gaps.path}))
    # As a view of a view, this is what `np.asarray(column).base` gives. See `as_given_out`.
    array = np.ndarray.view(values.view(GappedArray))
    array._gaps = gaps
    return array


def as_given_out(array: Any) -> Any:
    """Undo `np.asarray(column)`, which is the column itself under NumPy's own class."""
    is_view = type(array) is np.ndarray and isinstance(array.base, GappedArray)
    return array.base if is_view and _is_same_memory(array, array.base) else array


def column_under(masked: NDArray[Any]) -> GappedArray | None:
    """The column that a masked array is a view of, if it is one."""
    base = masked.base
    while isinstance(base, np.ndarray) and _is_same_memory(masked, base):
        if isinstance(base, GappedArray):
            base._gaps = base._gaps or base._gaps_if_copied  # `np.ma` copies what it is given.
            return base
        base = base.base
    return None


def _is_same_memory(one: NDArray[Any], other: NDArray[Any]) -> bool:
    ours, theirs = one.__array_interface__, other.__array_interface__
    return all(ours[key] == theirs[key] for key in ("data", "shape", "strides", "typestr"))


def source_path(array: NDArray[Any]) -> str | None:
    """For an ordinary array, the path of the column with gaps that it was copied from, if any."""
    marks: Any = array.dtype.metadata
    return marks.get(_PATH_KEY) if marks else None


def plain(value: Any) -> Any:
    """The same memory as an ordinary array. Anything but a `GappedArray` is returned as it is."""
    return np.asarray(value).view(value.dtype) if isinstance(value, GappedArray) else value


def is_blank(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which elements are what a gap holds: zero, or empty text."""
    values = plain(values)
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    if values.dtype.kind == "O":
        return np.asarray((values == "") | (values == b"") | (values == 0))
    return np.asarray(values == np.zeros((), values.dtype))


def _unmarked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.metadata is None:
        return dtype
    return np.dtype(dtype.type if dtype.kind == "V" else dtype.str)


def _unshifted(codes: Any) -> NDArray[np.uint8]:
    return np.asarray(codes, np.uint8) & np.uint8(UNSURE | LEVEL_BITS)


def _is_condition(value: Any) -> bool:
    return isinstance(value, GappedArray) and value.gaps.is_condition


def _all_plain(value: Any) -> Any:
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else plain(value)


def _gaps_in(value: Any) -> list[Gaps]:
    parts = value if isinstance(value, list | tuple) else [value]
    return [part.gaps for part in parts if isinstance(part, GappedArray)]


def _codes_of(value: Any, beside: Gaps) -> Any:
    """The codes of an operand, which may be a scalar, an ordinary array or a list of arrays."""
    value = as_given_out(value)
    if isinstance(value, GappedArray):
        return value.gaps.codes_beside(beside)
    if isinstance(value, list | tuple) and any(isinstance(part, np.ndarray) for part in value):
        return [_codes_of(part, beside) for part in value]
    copied = isinstance(value, np.ndarray) and value.ndim and source_path(value) == beside.path
    return np.full(np.shape(value), UNSURE if copied else VALUE, np.uint8)


def _combined(inputs: tuple[Any, ...], beside: Gaps, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return the codes of an elementwise result, which has a gap wherever an input has one."""
    codes = np.zeros(shape, np.uint8)
    for value in reversed(inputs):
        if isinstance(value, GappedArray):
            own = _unshifted(value.gaps.codes_beside(beside))
            np.copyto(codes, own, where=own != VALUE)
    return codes
