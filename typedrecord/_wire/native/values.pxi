# Taking values out of extents that `locate` has checked.

cdef inline void copy_numbers(const Extent* extent, int kind, void* out) noexcept nogil:
    if kind == FLOAT and extent.count == 1:
        memcpy(out, extent.p, 4)
    elif kind == FLOAT:
        memcpy(out, extent.p, extent.size)
    elif extent.count == 1 and extent.size <= 8:
        (<int64_t*>out)[0] = squeeze(load_short(extent.p, extent.size))
    else:
        vectors.take_varints(extent.p, extent.size, <int64_t*>out)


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
