# One record's cells to its payload. Each `put_` function returns False to decline.

cdef inline bint as_int64(PyObject* value, int64_t* result) noexcept:
    cdef int overflow = 1
    if PyLong_CheckExact(value):
        result[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow


cdef inline Bytes bytes_of(value, bint is_text, Py_ssize_t* size) except? NULL:
    """The contents of a bytes object, or the UTF-8 of a str. NULL for anything else."""
    if type(value) is not (str if is_text else bytes):
        return NULL
    if not is_text:
        size[0] = len(<bytes>value)
        return <Bytes>PyBytes_AS_STRING(value)
    try:
        return <Bytes>PyUnicode_AsUTF8AndSize(value, size)
    except UnicodeEncodeError:
        return NULL


cdef inline int put_value(Output* out, value, const Slot* slot) except -1:
    cdef int64_t integer = 0
    cdef double number
    cdef float narrow
    cdef Bytes text
    cdef Py_ssize_t size = 0, mark = out.end - out.p
    if slot.kind == INT:
        if not as_int64(<PyObject*>value, &integer):
            return False
        reserve(out, 10)
        out.p = prepend_varint(out.p, integer)
    elif slot.kind == FLOAT:
        if type(value) is not float:
            return False
        number = PyFloat_AS_DOUBLE(<PyObject*>value)
        if overflows(number) or (slot.exact and is_rounded(number)):
            return False
        narrow = <float>number
        put(out, &narrow, 4)
    else:
        text = bytes_of(value, slot.text, &size)
        if text == NULL:
            return False
        put(out, text, size)
        close_field(out, mark, 1)
    return True


cdef int put_array(Output* out, array, int kind) except -1:
    cdef Strided numbers
    if not view_of(array, INT64 if kind == INT else FLOAT32, &numbers):
        return False
    put_numbers(out, &numbers, numbers.left, kind)
    return True


cdef int put_integers(Output* out, list values) except -1:
    """`put_value` for a whole list. Nothing in the loop can run code that would change the list."""
    cdef Py_ssize_t i, count = len(values)
    cdef int64_t integer = 0
    cdef PyObject** items
    reserve(out, 10 * count)
    cdef uint8_t* p = out.p
    with cython.critical_section(values):
        if len(values) != count:
            return False
        items = PySequence_Fast_ITEMS(values)
        for i in range(count - 1, -1, -1):
            prefetch(items[max(i - 24, 0)])
            if not as_int64(items[i], &integer):
                return False
            p = prepend_varint(p, integer)
    out.p = p
    return True


cdef int put_feature(Output* out, const Slots* slots, cell, const Slot* slot) except -1:
    cdef Py_ssize_t i, mark = out.end - out.p
    if <PyObject*>cell == slots.no_kind:
        return True
    if slot.form == ONE:
        if not put_value(out, cell, slot):
            return False
    elif slot.form == ARRAY:
        if not put_array(out, cell, slot.kind):
            return False
    elif type(cell) is not list:
        return False
    elif slot.kind == INT:
        if not put_integers(out, <list>cell):
            return False
    else:
        for value in reversed(<list>cell):
            if not put_value(out, value, slot):
                return False
    close_feature(out, mark, slot.kind)
    return True


cdef int put_section(Output* out, const Slots* slots, list cells, bint steps) except -1:
    cdef Py_ssize_t i, entry, mark, section = out.end - out.p
    cdef const Slot* slot
    for i in range(slots.count - 1, -1, -1):
        slot, cell = &slots.each[slots.order[i]], cells[slots.order[i]]
        if slot.steps != steps or <PyObject*>cell == slots.missing:
            continue
        entry = out.end - out.p
        if not steps:
            if not put_feature(out, slots, cell, slot):
                return False
        elif type(cell) is list:
            for step in reversed(<list>cell):
                mark = out.end - out.p
                if not put_feature(out, slots, step, slot):
                    return False
                close_field(out, mark, 1)
        else:
            return False
        close_entry(out, entry, slot)
    close_field(out, section, 2 if steps else 1)
    return True


cdef bytes encode_cells(const Slots* slots, list cells):
    cdef uint8_t[16384] stack
    cdef uint8_t* end = &stack[0] + sizeof(stack)
    owner = []
    cdef Output out = Output(&stack[0], end, end, <PyObject*>owner)
    if slots.sequence and not put_section(&out, slots, cells, True):
        return None
    if not put_section(&out, slots, cells, False) or out.end - out.p >= INT32_MAX:
        return None
    return PyBytes_FromStringAndSize(<char*>out.p, out.end - out.p)
