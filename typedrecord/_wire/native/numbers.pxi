# Numbers in Python's lists and NumPy's arrays. The loops over many of them use the quickest set of
# vector instructions that can run here.

cdef extern from "vectors.h" nogil:
    ctypedef struct Vectors:
        const char* name
        bint (*can_run)() noexcept nogil
        int32_t (*count_varints)(Bytes, Py_ssize_t) noexcept nogil
        void (*take_varints)(Bytes, Py_ssize_t, int64_t*) noexcept nogil
        uint8_t* (*prepend_varints)(uint8_t*, Bytes, Py_ssize_t) noexcept nogil
        bint (*ints_between)(Bytes, Py_ssize_t, int64_t, int64_t) noexcept nogil
        bint (*doubles_between)(Bytes, Py_ssize_t, double, double) noexcept nogil
        bint (*floats_between)(Bytes, Py_ssize_t, float, float) noexcept nogil
    const Vectors* vector_sets[]

cdef const Vectors* vectors

cdef struct Strided:  # An array of one axis, whose items are used up from the last to the first.
    Bytes first
    Py_ssize_t stride, left


def use_vectors(name=None):
    """Take the quickest set, or for tests the one named. Returns the names of all that can run."""
    global vectors
    cdef Py_ssize_t i = 0
    usable = {}
    while vector_sets[i]:
        if vector_sets[i].can_run():
            usable[vector_sets[i].name.decode()] = i
        i += 1
    vectors = vector_sets[<Py_ssize_t>(usable[name] if name else min(usable.values()))]
    return list(usable)


use_vectors()


cdef inline bint as_int64(PyObject* value, int64_t* result) noexcept:
    cdef int overflow = 1
    if PyLong_CheckExact(value):
        result[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow


cdef inline bint overflows(double number) noexcept:
    return isfinite(number) and not isfinite(<float>number)


cdef inline bint is_rounded(double number) noexcept:
    return <double><float>number != number == number


cdef int view_of(array, dtype, Strided* items) except -1:
    """False unless it has one axis and this dtype. The caller keeps the array alive."""
    cdef Py_buffer view
    if type(array) is not ndarray or (array.dtype is not dtype and array.dtype != dtype):
        return False
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef bint is_flat = view.ndim == 1
    if is_flat:
        items[0] = Strided(<Bytes>view.buf, view.strides[0], view.shape[0])
    PyBuffer_Release(&view)
    return is_flat


cdef inline bint take_integers(
    list values, Py_ssize_t count, int64_t* out, int64_t least, int64_t most
) noexcept:
    """Whether it has `count` of exactly `int`, all in the range. They are copied to any `out`."""
    cdef int64_t integer = 0
    with cython.critical_section(values):  # Without the GIL, another thread could change the list.
        if len(values) != count:
            return False
        items = PySequence_Fast_ITEMS(values)
        for i in range(count):
            prefetch(items[min(i + 48, count - 1)])
            if not (as_int64(items[i], &integer) and least <= integer <= most):
                return False
            if out:
                out[i] = integer
    return True


cdef bint take_floats(list values, Py_ssize_t count, float* out) noexcept:
    with cython.critical_section(values):
        if len(values) != count:
            return False
        items = PySequence_Fast_ITEMS(values)
        for i in range(count):
            prefetch(items[min(i + 48, count - 1)])
            if not PyFloat_CheckExact(items[i]) or fabs(PyFloat_AS_DOUBLE(items[i])) > FLT_MAX:
                return False
            out[i] = <float>PyFloat_AS_DOUBLE(items[i])
    return True


def list_to_array(list values not None, dtype):
    """A flat list of Python numbers as int64 or float32, if nothing needs a closer look."""
    if dtype is not INT64 and dtype is not FLOAT32:
        return None
    count = len(values)
    array = empty(count, dtype)
    if dtype is FLOAT32:
        return array if take_floats(values, count, <float*>data_of(array)) else None
    is_taken = take_integers(values, count, <int64_t*>data_of(array), INT64_MIN, INT64_MAX)
    return array if is_taken else None


def narrowed(doubles):
    """A flat array of doubles as float32, or None if that would round any."""
    cdef Strided items
    cdef double number
    cdef bint any_rounded = False
    if not view_of(doubles, FLOAT64, &items):
        return None
    floats = empty(items.left, FLOAT32)
    cdef float* out = <float*>data_of(floats)
    for i in range(items.left):
        memcpy(&number, items.first + i * items.stride, 8)
        out[i] = <float>number
        any_rounded |= is_rounded(number)
    return None if any_rounded else floats


def all_between(values, low, high):
    """Whether a flat array's values are all in the inclusive range, or None to decline."""
    cdef Strided items
    cdef int64_t least = 0, most = 0
    cdef float lowest, highest
    dtype = values.dtype
    is_known = dtype is INT64 or dtype is FLOAT64 or dtype is FLOAT32
    if not (is_known and view_of(values, dtype, &items)):
        return None
    if items.stride == 0:  # One value, repeated.
        items.left = min(items.left, 1)
    elif items.stride != (4 if dtype is FLOAT32 else 8):
        return None
    if dtype is INT64:
        if not (as_int64(<PyObject*>low, &least) and as_int64(<PyObject*>high, &most)):
            return None
        return vectors.ints_between(items.first, items.left, least, most)
    if type(low) is not float or type(high) is not float:
        return None
    if dtype is FLOAT64:
        return vectors.doubles_between(items.first, items.left, low, high)
    lowest, highest = low, high  # Rounding must not widen the range.
    lowest = nextafterf(lowest, INFINITY) if lowest < <double>low else lowest
    highest = nextafterf(highest, -INFINITY) if highest > <double>high else highest
    return vectors.floats_between(items.first, items.left, lowest, highest)
