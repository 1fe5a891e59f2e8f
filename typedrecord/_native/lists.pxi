# Python lists of numbers to arrays.

def list_to_array(list items not None, dtype):
    """A flat list of Python numbers as int64 or float32, if nothing needs a closer look."""
    cdef Py_ssize_t i, count = len(items), ahead = 64
    cdef bint integers = dtype is INT64
    cdef PyObject** item
    cdef double number
    if not integers and dtype is not FLOAT32:
        return None
    array = empty(count, dtype)
    cdef void* data = data_of(array)
    if len(items) != count:
        return None
    item = PySequence_Fast_ITEMS(items)
    for i in range(min(count, ahead)):
        prefetch(item[i])
    for i in range(count):
        if i + ahead < count:
            prefetch(item[i + ahead])
        if integers:
            if not as_int64(item[i], <int64_t*>data + i):
                return None
        elif not PyFloat_CheckExact(item[i]):
            return None
        else:
            number = PyFloat_AS_DOUBLE(item[i])
            if fabs(number) > FLT_MAX:
                return None
            (<float*>data)[i] = <float>number
    return array
