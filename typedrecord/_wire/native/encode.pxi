# One record's cells to its payload. Each `put_` function returns False to decline.

cdef enum:
    LARGE = 16384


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


cdef int leave_room(Output* out, list large, value, Py_ssize_t size) except -1:
    """A large value is copied only once, straight into the payload, when its size is known."""
    reserve(out, size + LARGE)
    out.p -= size
    large.append((out.end - out.p, memoryview(value)))
    return 0


cdef inline int put_value(Output* out, list large, value, const Slot* slot) except -1:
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
        if size >= LARGE and not slot.text:
            leave_room(out, large, value, size)
        else:
            put(out, text, size)
        close_field(out, mark, 1)
    return True


cdef int put_array(Output* out, list large, array, int kind) except -1:
    cdef Strided numbers
    if not view_of(array, INT64 if kind == INT else FLOAT32, &numbers):
        return False
    if kind == FLOAT and numbers.stride == 4 and 4 * numbers.left >= LARGE:
        leave_room(out, large, array, 4 * numbers.left)
    else:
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
        for i in range(max(count - 24, 0), count):
            prefetch(items[i])
        for i in range(count - 1, -1, -1):
            prefetch(items[max(i - 24, 0)])
            if not as_int64(items[i], &integer):
                return False
            p = prepend_varint(p, integer)
    out.p = p
    return True


cdef int put_feature(Output* out, list large, const Slots* slots, cell, const Slot* slot) except -1:
    cdef Py_ssize_t i, mark = out.end - out.p
    if <PyObject*>cell == slots.no_kind:
        return True
    if slot.form == ONE:
        if not put_value(out, large, cell, slot):
            return False
    elif slot.form == ARRAY:
        if not put_array(out, large, cell, slot.kind):
            return False
    elif type(cell) is not list:
        return False
    elif slot.kind == INT:
        if not put_integers(out, <list>cell):
            return False
    else:
        for value in reversed(<list>cell):
            if not put_value(out, large, value, slot):
                return False
    close_feature(out, mark, slot.kind)
    return True


cdef int put_entry(Output* out, list large, const Slots* slots, cell, const Slot* slot) except -1:
    cdef Py_ssize_t mark, entry = out.end - out.p
    if not slot.steps:
        if not put_feature(out, large, slots, cell, slot):
            return False
    elif type(cell) is list:
        for step in reversed(<list>cell):
            mark = out.end - out.p
            if not put_feature(out, large, slots, step, slot):
                return False
            close_field(out, mark, 1)
    else:
        return False
    close_entry(out, entry, slot)
    return True


cdef int put_sections(Output* out, list large, Cells cells, const uint64_t* turns) except -1:
    """`turns` has a bit for each cell, by its place from the payload's end."""
    cdef const Slots* slots = &cells.shortcut.slots
    cdef Py_ssize_t slot, section, last = slots.count - 1, turn = next_bit(turns, 0, slots.count)
    cdef int steps
    for steps in range(slots.sequence, -1, -1):
        section = out.end - out.p
        while turn < slots.count and slots.each[slots.order[last - turn]].steps == steps:
            slot = slots.order[last - turn]
            if not put_entry(out, large, slots, cells.get(slot), &slots.each[slot]):
                return False
            turn = next_bit(turns, turn + 1, slots.count)
        close_field(out, section, 2 if steps else 1)
    return out.end - out.p < INT32_MAX


cdef bytes payload_of(Output* out, list large):
    cdef bytes payload = PyBytes_FromStringAndSize(NULL, out.end - out.p)
    cdef uint8_t* end = <uint8_t*>PyBytes_AS_STRING(payload) + len(payload)
    cdef Py_ssize_t gap, left = len(payload)
    cdef Py_buffer* view
    for gap, value in reversed(large):
        view = PyMemoryView_GET_BUFFER(value)
        memcpy(end - left, out.end - left, left - gap)
        memcpy(end - gap, view.buf, view.len)
        left = gap - view.len
    memcpy(end - left, out.end - left, left)
    return payload


cdef bytes encode_cells(Cells cells):
    cdef uint8_t[LARGE] stack
    cdef uint8_t* end = &stack[0] + sizeof(stack)
    cdef const Slots* slots = &cells.shortcut.slots
    cdef Py_ssize_t slot = -1
    cdef uint64_t* turns
    owner, large = [], []
    cdef Output out = Output(&stack[0], end, end, <PyObject*>owner)
    allocate_behind_bits(slots.count, 0, &turns)
    try:
        while (slot := cells.next(slot + 1, slots.count)) < slots.count:
            set_bit(turns, slots.each[slot].turn)
        return payload_of(&out, large) if put_sections(&out, large, cells, turns) else None
    finally:
        PyMem_Free(turns)
