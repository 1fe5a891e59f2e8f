# Many payloads to one column for each slot. So that threads can share the work, the GIL is held
# only between the two halves, to make the arrays and the text.

cdef struct Gathering:
    const Extent* rows
    Extent* features  # The same as `rows`, but for a feature list: there it is each step.
    Py_ssize_t feature_count, value_count, byte_count
    int uniform
    void* values
    int64_t* counts
    int64_t* steps
    int64_t* sizes


cdef int measure(
    const Slot* slot, Extent* rows, Py_ssize_t count, Gathering* column
) except -1 nogil:
    cdef Py_ssize_t i, values = 0, size = 0, steps = 0
    cdef Extent* features = rows
    cdef Bytes p
    if slot.steps:
        for i in range(count):
            steps += max(rows[i].count, 0)
        features, steps = <Extent*>allocate(steps, sizeof(Extent)), 0
        for i in range(count):
            p = rows[i].p
            for _ in range(rows[i].count):
                next_step(&p, rows[i].p + rows[i].size, slot, &features[steps])
                steps += 1
        count = steps
    cdef int uniform = features[0].count if count else VARIES
    for i in range(count):
        if features[i].count != uniform:
            uniform = VARIES
        if features[i].count > 0:
            values += features[i].count
            size += features[i].size
    column[0] = Gathering(rows, features, count, values, size, uniform, NULL, NULL, NULL, NULL)
    return 0


cdef tuple make_arrays(const Slot* slot, Gathering* column, Py_ssize_t rows):
    """The members of a SlotColumn, for `fill` to fill."""
    counts, steps, sizes = empty(column.feature_count, INT64), None, None
    column.counts = <int64_t*>data_of(counts)
    if slot.steps:
        steps = empty(rows, INT64)
        column.steps = <int64_t*>data_of(steps)
    if slot.kind != BYTES:
        values = empty(column.value_count, INT64 if slot.kind == INT else FLOAT32)
    elif slot.form == BUFFER:
        values, sizes = empty(column.byte_count, UINT8), empty(column.value_count, INT64)
        column.sizes = <int64_t*>data_of(sizes)
    else:
        values = empty(column.value_count, object)
    column.values = data_of(values)
    if slot.kind == BYTES and slot.form != BUFFER:
        make_objects(column, slot.text)
    return values, counts, steps, sizes, column.uniform


cdef struct Seen:
    Bytes p
    Py_ssize_t size
    PyObject* text


cdef int make_objects(const Gathering* column, bint is_text) except -1:
    """Make each str, and an unfilled object for each bytes. Labels repeat, so they share a str."""
    cdef PyObject** out = <PyObject**>column.values
    cdef Seen[256] recent
    cdef Seen* seen
    cdef Bytes p, stop
    cdef Py_ssize_t i
    memset(recent, 0, sizeof(recent))
    for i in range(column.feature_count):
        p = column.features[i].p
        for _ in range(column.features[i].count):
            stop = open_field(&p, column.features[i].p + column.features[i].size, 1)
            if not is_text:
                value = PyBytes_FromStringAndSize(NULL, stop - p)
            else:
                seen = &recent[hash_key(p, min(stop - p, 16)) & 255]
                if seen.text and seen.size == stop - p and memcmp(seen.p, p, seen.size) == 0:
                    value = <object>seen.text
                else:
                    value = PyUnicode_DecodeUTF8(<char*>p, stop - p, NULL)
                    seen[0] = Seen(p, stop - p, <PyObject*>value)
            Py_INCREF(value)
            Py_XDECREF(out[0])
            out[0] = <PyObject*>value
            out += 1
            p = stop
    return 0


cdef void fill(const Slot* slot, Gathering* column, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i, done = 0, width = 8 if slot.kind == INT else 4
    cdef uint8_t* out = <uint8_t*>column.values
    cdef const Extent* features = column.features
    cdef Bytes p, stop
    for i in range(rows if slot.steps else 0):
        column.steps[i] = column.rows[i].count
    for i in range(column.feature_count):
        column.counts[i] = features[i].count
    if slot.kind != BYTES:
        for i in range(column.feature_count):
            if features[i].count > 0:
                copy_numbers(&features[i], slot.kind, out)
                out += features[i].count * width
    elif slot.form == BUFFER or not slot.text:
        for i in range(column.feature_count):
            p = features[i].p
            for _ in range(features[i].count):
                stop = open_field(&p, features[i].p + features[i].size, 1)
                if slot.form == BUFFER:
                    memcpy(out, p, stop - p)
                    column.sizes[done] = stop - p
                    out += stop - p
                else:
                    memcpy(contents_of((<PyObject**>out)[done]), p, stop - p)
                done += 1
                p = stop
        column.byte_count = out - <uint8_t*>column.values  # Less the headers between the values.


cdef tuple decode_columns(
    const Slots* slots, const uint8_t[::1] data, const int64_t[:] starts, const int64_t[:] ends
):
    cdef Py_ssize_t i, row, rows = starts.shape[0]
    cdef Py_ssize_t stride = rows | 4  # A power of two would put all in one cache set.
    cdef bint any_declined = False
    cdef Bytes base = &data[0]
    if ends.shape[0] != rows:
        raise ValueError("starts and ends differ in length")
    declined = empty(rows, bool)
    cdef uint8_t* is_declined = <uint8_t*>data_of(declined)
    scratch = empty(stride * slots.count * sizeof(Extent), UINT8)
    cdef Extent* extents = <Extent*>data_of(scratch)
    cdef Gathering* columns = <Gathering*>allocate(slots.count, sizeof(Gathering))
    try:
        with nogil:
            for row in range(rows):
                is_declined[row] = not (
                    0 <= starts[row] <= ends[row] <= data.shape[0]
                    and locate(slots, base + starts[row], base + ends[row], extents + row, stride)
                )
                any_declined |= is_declined[row]
            for i in range(0 if any_declined else slots.count):
                measure(&slots.each[i], extents + i * stride, rows, &columns[i])
        if any_declined:
            return None, declined
        made = [make_arrays(&slots.each[i], &columns[i], rows) for i in range(slots.count)]
        with nogil:
            for i in range(slots.count):
                fill(&slots.each[i], &columns[i], rows)
        for i in range(slots.count):
            if columns[i].sizes:
                made[i] = (made[i][0][:columns[i].byte_count], *made[i][1:])
        return made, None
    finally:
        for i in range(slots.count):
            if slots.each[i].steps:
                free(columns[i].features)
        free(columns)
