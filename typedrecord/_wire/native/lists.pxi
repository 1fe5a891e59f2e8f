# Python lists of numbers to arrays.

cdef bint copy_items(PyObject** item, Py_ssize_t count, bint integers, void* out) noexcept:
    cdef Py_ssize_t i, ahead = 64
    cdef double number
    for i in range(min(count, ahead)):
        prefetch(item[i])
    for i in range(count):
        if i + ahead < count:
            prefetch(item[i + ahead])
        if integers:
            if not as_int64(item[i], <int64_t*>out + i):
                return False
        elif not PyFloat_CheckExact(item[i]):
            return False
        else:
            number = PyFloat_AS_DOUBLE(item[i])
            if fabs(number) > FLT_MAX:
                return False
            (<float*>out)[i] = <float>number
    return True


def list_to_array(list items not None, dtype):
    """A flat list of Python numbers as int64 or float32, if nothing needs a closer look."""
    cdef Py_ssize_t count = len(items)
    cdef bint is_copied = False
    if dtype is not INT64 and dtype is not FLOAT32:
        return None
    array = empty(count, dtype)
    cdef void* data = data_of(array)
    with cython.critical_section(items):  # Without the GIL, another thread could change the list.
        if len(items) == count:
            is_copied = copy_items(PySequence_Fast_ITEMS(items), count, dtype is INT64, data)
    return array if is_copied else None
