# The loops over many numbers, by the quickest set of vector instructions that can run here.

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


def all_between(values, low, high):
    """Whether a flat array's values are all in the inclusive range, or None to decline."""
    cdef Strided items
    cdef int64_t least = 0, most = 0
    cdef float lowest, highest
    dtype = values.dtype
    if dtype is not INT64 and dtype is not FLOAT64 and dtype is not FLOAT32:
        return None
    if not view_of(values, dtype, &items):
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
