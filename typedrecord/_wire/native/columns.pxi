# Many payloads to one column for each slot. `expecting.pxi` has the first pass, which finishes the
# columns of single numbers, and the second is here. So that threads can share the work, the GIL is
# held only to make the arrays and the text.

from libc.stdlib cimport malloc

cdef struct Walk:  # Over the Features that were found for a slot.
    const Found* found
    const Found* stop
    Bytes p, end  # What is left of a FeatureList.
    bint steps


cdef inline Walk walk_over(const Gathering* column) noexcept nogil:
    return Walk(column.found, column.found + column.found_count, NULL, NULL, column.slot.steps)


cdef inline bint next_feature(Walk* walk, Extent* feature) noexcept nogil:
    while walk.p == walk.end:
        if walk.found == walk.stop:
            return False
        feature[0] = walk.found.extent
        walk.found += 1
        if walk.stop - walk.found > 12:  # By now the payloads have left the nearest caches.
            prefetch(walk.found[12].extent.p)
            prefetch(walk.found[12].extent.p + walk.found[12].extent.size)
        if not walk.steps:
            return True
        walk.p, walk.end = feature.p, feature.p + feature.size
    cdef Bytes p = walk.p, stop = open_field(&p, walk.end, 1)
    walk.p = stop
    return read_feature(p, stop, NULL, feature)


cdef object dtype_of(const Slot* slot):
    if slot.kind == BYTES:
        return UINT8 if slot.form == BUFFER else OBJECT
    return INT64 if slot.kind == INT else FLOAT64 if slot.widens else FLOAT32


cdef object repeating(int64_t count, Py_ssize_t times, dict made):
    """A read-only array of one count, which takes no memory. Columns share it."""
    if (count, times) not in made:
        memory = PyBytes_FromStringAndSize(<char*>&count, 8)
        made[count, times] = ndarray(times, INT64, memory, 0, (0,))
    return made[count, times]


cdef tuple make_arrays(Gathering* column, Py_ssize_t rows, direct, dict made):
    """The members of a SlotColumn, for `fill` to fill."""
    cdef const Slot* slot = column.slot
    cdef Tally* tally = &column.tally
    if column.ones == rows > 0:
        return direct, repeating(1, rows, made), None, None, 1
    steps = sizes = None
    if not slot.steps:
        add_to(tally, 1, 0, column.ones)
        add_to(tally, MISSING, 0, rows - tally.features)
    elif column.found_count:
        steps = empty(rows, INT64)
        column.steps = <int64_t*>data_of(steps)
    else:
        steps = repeating(MISSING, rows, made)
    if tally.uniform == VARIES:
        counts = empty(tally.features, INT64)
        column.counts = <int64_t*>data_of(counts)
    else:
        counts = repeating(tally.uniform, tally.features, made)
    if slot.kind == BYTES and slot.form == BUFFER:
        sizes = empty(tally.values, INT64)
        column.sizes = <int64_t*>data_of(sizes)
    values = empty(tally.values if sizes is None else tally.size, dtype_of(slot))
    column.values = data_of(values)
    if column.ones:
        memcpy(column.values, data_of(direct), column.ones * <Py_ssize_t>direct.itemsize)
    if slot.kind == BYTES and slot.form != BUFFER and tally.values:
        make_objects(column)
    return values, counts, steps, sizes, tally.uniform


cdef struct Seen:
    Bytes p
    Py_ssize_t size
    uint64_t tail
    PyObject* text


cdef int make_objects(const Gathering* column) except -1:
    """Make each str, and an unfilled object for each bytes. Labels repeat, so they share a str."""
    cdef PyObject** out = <PyObject**>column.values
    cdef Seen[512] recent
    cdef Seen* seen
    cdef Walk walk = walk_over(column)
    cdef Extent feature
    cdef Bytes p, stop
    memset(recent, 0, sizeof(recent))
    while next_feature(&walk, &feature):
        p = feature.p
        for _ in range(feature.count):
            stop = open_field(&p, feature.p + feature.size, 1)
            if not column.slot.text:
                value = PyBytes_FromStringAndSize(NULL, stop - p)
            else:
                seen = &recent[hash_key(p, min(stop - p, 16)) % 512]
                if seen.text and is_same(seen.p, seen.size, seen.tail, p, stop - p):
                    value = <object>seen.text
                else:
                    value = PyUnicode_DecodeUTF8(<char*>p, stop - p, NULL)
                    seen[0] = Seen(p, stop - p, tail_of(p, stop - p), <PyObject*>value)
            Py_INCREF(value)
            Py_XDECREF(out[0])
            out[0] = <PyObject*>value
            out += 1
            p = stop
    return 0


cdef void fill_counts(const Gathering* column, Py_ssize_t rows) noexcept nogil:
    cdef int64_t* of_rows = column.steps if column.slot.steps else column.counts
    cdef int64_t* of_steps = column.counts if column.slot.steps else NULL
    cdef Walk walk = walk_over(column)
    cdef Extent feature
    cdef Py_ssize_t i
    if of_rows:
        for i in range(rows):
            of_rows[i] = 1 if i < column.ones else MISSING
        for i in range(column.found_count):
            of_rows[column.found[i].row] = column.found[i].extent.count
    while of_steps and next_feature(&walk, &feature):
        of_steps[0] = feature.count
        of_steps += 1


cdef void fill_values(Gathering* column) noexcept nogil:
    cdef Py_ssize_t i, done = column.ones, size = 0
    cdef Slot slot = column.slot[0]
    cdef void* out = column.values
    cdef Walk walk = walk_over(column)
    cdef Extent feature
    cdef Bytes p, stop
    cdef float number
    if slot.text and slot.form != BUFFER:
        return
    while next_feature(&walk, &feature):
        if feature.count <= 0:
            continue
        p = feature.p
        if slot.kind == INT:
            copy_numbers(&feature, INT, <int64_t*>out + done)
        elif slot.widens:
            for i in range(feature.count):
                memcpy(&number, p + 4 * i, 4)
                (<double*>out)[done + i] = number
        elif slot.kind == FLOAT:
            copy_numbers(&feature, FLOAT, <float*>out + done)
        else:
            for i in range(done, done + feature.count):
                stop = open_field(&p, feature.p + feature.size, 1)
                if slot.form == BUFFER:
                    memcpy(<char*>out + size, p, stop - p)
                    column.sizes[i] = stop - p
                    size += stop - p
                else:
                    memcpy(contents_of((<PyObject**>out)[i]), p, stop - p)
                p = stop
        done += feature.count
    column.tally.size = size  # Less the headers between the values.


cdef tuple decode_columns(
    const Slots* slots, const uint8_t[::1] data, const int64_t[:] starts, const int64_t[:] ends
):
    cdef Py_ssize_t i, row, rows = starts.shape[0]
    cdef Py_ssize_t stride = rows | 4  # A power of two would put all in one cache set.
    cdef bint any_declined = False
    cdef Bytes base = &data[0]
    cdef Layout layout
    cdef Gathering* column
    if ends.shape[0] != rows:
        raise ValueError("starts and ends differ in length")
    declined, direct, made = empty(rows, bool), [None] * slots.count, {}
    cdef uint8_t* is_declined = <uint8_t*>data_of(declined)
    # Not an array: NumPy would ask for huge pages, and most of this is never touched.
    cdef Found* found = <Found*>malloc(stride * slots.count * sizeof(Found) + 1)
    if found == NULL:
        raise MemoryError
    memset(&layout, 0, sizeof(layout))
    try:
        layout.wanted = <Expected*>allocate(slots.count, sizeof(Expected))
        layout.columns = <Gathering*>allocate(slots.count, sizeof(Gathering))
        for i in range(slots.count):
            column = &layout.columns[i]
            column.slot, column.found = &slots.each[i], found + i * stride
            column.tally.uniform, column.direct_kind = VARIES, -1
            if column.slot.form == ONE and column.slot.kind != BYTES and not column.slot.steps:
                direct[i] = empty(rows, dtype_of(column.slot))
                column.direct, column.direct_kind = data_of(direct[i]), column.slot.kind
        with nogil:
            for row in range(rows):
                is_declined[row] = not (
                    0 <= starts[row] <= ends[row] <= data.shape[0]
                    and ends[row] - starts[row] < INT32_MAX
                    and sort_out(slots, &layout, base + starts[row], base + ends[row], row)
                )
                any_declined |= is_declined[row]
        if any_declined:
            return None, declined
        columns = [make_arrays(&layout.columns[i], rows, own, made) for i, own in enumerate(direct)]
        with nogil:
            for i in range(slots.count):
                fill_counts(&layout.columns[i], rows)
                fill_values(&layout.columns[i])
        for i in range(slots.count):
            if layout.columns[i].sizes:
                columns[i] = (columns[i][0][:layout.columns[i].tally.size], *columns[i][1:])
        return columns, None
    finally:
        free(found)
        free(layout.wanted)
        free(layout.columns)
