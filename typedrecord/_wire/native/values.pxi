# Taking values out of extents that `locate` has checked.

cdef inline int64_t next_varint(Bytes* cursor) noexcept nogil:
    cdef Bytes p = cursor[0]
    cdef uint64_t value = p[0] & 0x7F
    cdef int shift = 7
    while p[0] & 0x80:
        p += 1
        value |= <uint64_t>(p[0] & 0x7F) << shift
        shift += 7
    cursor[0] = p + 1
    return <int64_t>value


cdef inline int64_t squeeze(uint64_t word) noexcept nogil:
    """The value of a varint of up to 8 bytes."""
    word = (word & 0x007F007F007F007FULL) | (word & 0x7F007F007F007F00ULL) >> 1
    word = (word & 0x00003FFF00003FFFULL) | (word & 0x3FFF00003FFF0000ULL) >> 2
    return (word & 0x0FFFFFFFULL) | (word & 0x0FFFFFFF00000000ULL) >> 4


cdef inline void copy_numbers(const Extent* extent, int kind, void* out) noexcept nogil:
    if kind == FLOAT and extent.count == 1:
        memcpy(out, extent.p, 4)
    elif kind == FLOAT:
        memcpy(out, extent.p, extent.size)
    elif extent.count == 1 and extent.size <= 8:
        (<int64_t*>out)[0] = squeeze(load_short(extent.p, extent.size))
    else:
        copy_varints(extent.p, extent.p + extent.size, <int64_t*>out)


cdef void copy_varints(Bytes p, Bytes end, int64_t* out) noexcept nogil:
    cdef Bytes block
    cdef uint64_t stops, word
    cdef int i
    cdef int64_t* first
    # Lengths in real data are unpredictable, so find 64 bytes' ends first and branch on none.
    while end - p >= 72:
        block, stops, first = p + 1, 0, out
        for i in range(8):
            word = ~load64(p + 8 * i) & 0x8080808080808080ULL
            stops |= ((word >> 7) * 0x0102040810204080ULL) >> 56 << (8 * i)
        word = ~stops & ~stops >> 1
        word &= word >> 2
        if word & word >> 4:  # Eight unfinished bytes in a row.
            while p < block + highest_bit(stops):
                out[0] = next_varint(&p)
                out += 1
            continue
        while stops:
            word = load64(p)
            out[0] = word & ((word | 0x7F7F7F7F7F7F7F7FULL) + 1 ^ (word | 0x7F7F7F7F7F7F7F7FULL))
            p = block + lowest_bit(stops)
            stops &= stops - 1
            out += 1
        for i in range(out - first):  # Apart, so that the compiler can do several at once.
            first[i] = squeeze(first[i])
    while p < end:
        out[0] = next_varint(&p)
        out += 1


cdef inline object next_value(Bytes* cursor, Bytes end, const Slot* slot):
    cdef float number
    cdef Bytes start
    if slot.kind == INT:
        return next_varint(cursor)
    if slot.kind == FLOAT:
        memcpy(&number, cursor[0], 4)
        cursor[0] += 4
        return number
    start = cursor[0]
    cursor[0] = open_field(&start, end, 1)
    if slot.text:
        return PyUnicode_DecodeUTF8(<char*>start, cursor[0] - start, NULL)
    return PyBytes_FromStringAndSize(<char*>start, cursor[0] - start)


cdef inline object cell_of(const Slots* slots, const Slot* slot, const Extent* extent):
    cdef Bytes p = extent.p
    cdef Py_ssize_t i
    if extent.count < 0:
        return <object>(slots.missing if extent.count == MISSING else slots.no_kind)
    if slot.form == ONE and extent.count == 1:
        if slot.kind == INT and extent.size <= 8:
            return squeeze(load_short(p, extent.size))
        return next_value(&p, p + extent.size, slot)
    if slot.form == ARRAY:
        array = empty(extent.count, INT64 if slot.kind == INT else FLOAT32)
        copy_numbers(extent, slot.kind, data_of(array))
        return array
    cdef list values = PyList_New(extent.count)
    for i in range(extent.count):
        set_item(values, i, next_value(&p, extent.p + extent.size, slot))
    return values


cdef list step_cells(const Slots* slots, const Slot* slot, const Extent* extent):
    cdef Bytes p = extent.p
    cdef Extent step
    cdef Py_ssize_t i
    cdef list cells = PyList_New(extent.count)
    for i in range(extent.count):
        next_step(&p, extent.p + extent.size, slot, &step)
        set_item(cells, i, cell_of(slots, slot, &step))
    return cells


cdef list decode_cells(const Slots* slots, Bytes p, Bytes end):
    cdef Py_ssize_t i
    cdef Extent* extents = <Extent*>allocate(slots.count, sizeof(Extent))
    try:
        if not locate(slots, p, end, extents, 1):
            return None
        cells = PyList_New(slots.count)
        for i in range(slots.count):
            if slots.each[i].steps and extents[i].count != MISSING:
                set_item(cells, i, step_cells(slots, &slots.each[i], &extents[i]))
            else:
                set_item(cells, i, cell_of(slots, &slots.each[i], &extents[i]))
        return cells
    finally:
        free(extents)
