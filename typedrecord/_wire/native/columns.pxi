# Many payloads to one column for each slot, in two passes.
#
# The first checks them and sorts their features out, and finishes the columns of single numbers.
# It expects each key to be followed by the one that followed it last time, so most need only a
# comparison. Any other is looked up, and is expected from then on. The second fills the other
# columns. So that threads can share the work, the GIL is held only to make the arrays and the text.

cdef struct Tally:  # Of the Features of one slot.
    Py_ssize_t features, values, size
    int uniform

cdef struct Found:
    Extent extent
    Py_ssize_t row

cdef struct Gathering:
    const Slot* slot
    void* direct  # Where a slot of one number gets its values at once, for as long as it can.
    int direct_kind  # Or -1, once it cannot.
    Py_ssize_t ones  # The number of rows, from the first on, that went there.
    Found* found  # The others.
    Py_ssize_t found_count, next_row
    Tally tally
    void* values
    int64_t* counts
    int64_t* steps
    int64_t* sizes

cdef struct Expected:
    Bytes field  # The key with its tag and length, in an earlier payload.
    Py_ssize_t size
    uint64_t tail, mask  # Its last 6 bytes or fewer, and their place in a word.
    Gathering* column  # NULL for a feature that nobody wants.
    Expected* next
    bint steps

cdef enum:
    REMEMBERED = 512  # The number of places for keys that nobody wants.

cdef struct Layout:
    Expected start
    Expected[REMEMBERED] unwanted
    Expected* wanted
    Gathering* columns

cdef struct Walk:  # Over the Features that were found for a slot.
    const Found* found
    const Found* stop
    Bytes p, end  # What is left of a FeatureList.
    bint steps

cdef struct Seen:  # A text that was made a short while ago.
    Bytes p
    Py_ssize_t size
    uint64_t tail
    PyObject* text


cdef inline void add_to(Tally* tally, int count, Py_ssize_t size, Py_ssize_t times) noexcept nogil:
    if count != tally.uniform and times:
        tally.uniform = VARIES if tally.features else count
    tally.features += times
    tally.values += max(count, 0) * times
    tally.size += size


cdef inline bint is_expected(const Expected* key, Bytes p, Bytes end) noexcept nogil:
    """At least 4 bytes of headers come before a key's field, and 2 after it."""
    cdef Py_ssize_t i = 0
    if key == NULL or end - p < key.size + 2 or load64(p + key.size - 6) & key.mask != key.tail:
        return False
    while i < key.size - 6:
        if load64(p + i) != load64(key.field + i):
            return False
        i += 8
    return True


cdef Expected* learn(
    const Slots* slots, Layout* layout, Bytes field, Bytes end, bint steps
) noexcept nogil:
    """Look up the key of an entry. NULL declines."""
    cdef Bytes p = field, stop = open_field(&p, end, 1)
    if stop == NULL or end - stop < 2:
        return NULL
    index = find(slots, p, stop - p, steps)
    if index >= 0:
        key = &layout.wanted[index]
        key.column = &layout.columns[index]
    elif index == UNWANTED:
        key = &layout.unwanted[hash_key(p, stop - p) % REMEMBERED]
    else:
        return NULL
    key.field, key.size, key.steps = field, stop - field, steps
    key.mask = 0xFFFFFFFFFFFFULL & 0xFFFFFFFFFFFFULL << 8 * max(6 - key.size, 0)
    key.tail = load64(stop - 6) & key.mask
    return key


cdef inline bint take_number(Gathering* column, Bytes p, Bytes end, Py_ssize_t row) noexcept nogil:
    """If a Feature is one number, put it straight into its column."""
    cdef float number
    if column.ones != row or kind_of_one_number(p, end) != column.direct_kind:
        return False
    if column.direct_kind == INT:
        (<int64_t*>column.direct)[row] = squeeze(load_short(p + 4, end - p - 4))
    elif column.slot.widens:
        memcpy(&number, p + 4, 4)
        (<double*>column.direct)[row] = number
    else:
        memcpy(<float*>column.direct + row, p + 4, 4)
    column.ones += 1
    return True


cdef bint note(Gathering* column, Bytes p, Bytes end, Py_ssize_t row) noexcept nogil:
    """Check a Feature or a FeatureList, and keep its place for the second pass."""
    cdef Found* found = column.found + column.found_count
    cdef Tally tally = column.tally
    cdef Extent step
    cdef Py_ssize_t ones = 0
    cdef int kind = column.slot.kind
    if row < max(column.ones, column.next_row):  # The key is there twice.
        return False
    if column.slot.steps:
        found.extent = Extent(p, end - p, 0)
        while p < end:
            stop = open_field(&p, end, 1)
            if stop != NULL and kind_of_one_number(p, stop) == kind:
                ones += 1
            elif stop != NULL and read_any_feature(p, stop, column.slot, &step):
                add_to(&tally, step.count, step.size, 1)
            else:
                return False
            p = stop
        add_to(&tally, 1, 0, ones)
        found.extent.count = tally.features - column.tally.features
    elif not read_feature(p, end, column.slot, &found.extent):
        return False
    elif column.direct_kind == INT and column.ones == row and found.extent.count == 1:
        (<int64_t*>column.direct)[row] = next_varint(&found.extent.p)  # A negative or a long one.
        column.ones += 1
        return True
    else:
        add_to(&tally, found.extent.count, found.extent.size, 1)
    found.row, column.next_row, column.tally, column.direct_kind = row, row + 1, tally, -1
    column.found_count += 1
    return True


cdef bint sort_out(
    const Slots* slots, Layout* layout, Bytes p, Bytes end, Py_ssize_t row
) noexcept nogil:
    """Accepts exactly the payloads that `take_entries` does."""
    cdef Bytes stop, section_end = p
    cdef Extent unwanted
    cdef bint steps = False
    key = &layout.start
    while (stop := open_entry(&p, &section_end, end, &steps)) != NULL:
        if not (is_expected(key.next, p, stop) and key.next.steps == steps):
            key.next = learn(slots, layout, p, stop, steps)
            if key.next == NULL:
                return False
        key = key.next
        p += key.size
        if open_field(&p, stop, 2) != stop:
            return False
        if key.column != NULL:
            if not (take_number(key.column, p, stop, row) or note(key.column, p, stop, row)):
                return False
        elif steps:
            if not read_steps(p, stop, NULL, &unwanted):
                return False
        elif not read_feature(p, stop, NULL, &unwanted):
            return False
        p = stop
    return p == end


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
    return next_step(&walk.p, walk.end, NULL, feature)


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


cdef object make_arrays(Gathering* column, Py_ssize_t rows, direct, dict made):
    """A SlotColumn, for the second pass to fill."""
    slot, tally = column.slot, &column.tally
    if column.ones == rows > 0:
        return SlotColumn(direct, repeating(1, rows, made), None, None, 1)
    steps = sizes = None
    if not slot.steps:
        add_to(tally, 1, 0, column.ones)
        add_to(tally, MISSING_COUNT, 0, rows - tally.features)
    elif column.found_count:
        steps = empty(rows, INT64)
        column.steps = <int64_t*>data_of(steps)
    else:
        steps = repeating(MISSING_COUNT, rows, made)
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
    return SlotColumn(values, counts, steps, sizes, tally.uniform)


cdef int make_objects(const Gathering* column) except -1:
    """Make each str, and an unfilled object for each bytes. Labels repeat, so they share a str."""
    cdef PyObject** out = <PyObject**>column.values
    cdef Seen[512] recent
    cdef Walk walk = walk_over(column)
    cdef Extent feature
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


cdef void fill_counts(const Gathering* column, Py_ssize_t rows) noexcept nogil:
    cdef int64_t* of_rows = column.steps if column.slot.steps else column.counts
    cdef int64_t* of_steps = column.counts if column.slot.steps else NULL
    cdef Walk walk = walk_over(column)
    cdef Extent feature
    if of_rows:
        for i in range(rows):
            of_rows[i] = 1 if i < column.ones else MISSING_COUNT
        for i in range(column.found_count):
            of_rows[column.found[i].row] = column.found[i].extent.count
    while of_steps and next_feature(&walk, &feature):
        of_steps[0] = feature.count
        of_steps += 1


cdef void fill_values(Gathering* column) noexcept nogil:
    cdef Py_ssize_t done = column.ones, size = 0
    cdef Slot slot = column.slot[0]
    cdef void* out = column.values
    cdef Walk walk = walk_over(column)
    cdef Extent feature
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


cdef list decode_columns(
    const Slots* slots, const uint8_t[::1] data, const int64_t[:] starts, const int64_t[:] ends
):
    cdef Py_ssize_t i, rows = starts.shape[0]
    cdef Py_ssize_t stride = rows | 4  # A power of two would put all in one cache set.
    cdef bint any_declined = False
    cdef Bytes base = &data[0]
    if ends.shape[0] != rows:
        raise ValueError("starts and ends differ in length")
    declined, direct, made, kept = empty(rows, bool), [None] * slots.count, {}, []
    is_declined = <uint8_t*>data_of(declined)
    # Not an array: NumPy would ask for huge pages, and most of this is never touched.
    found = PyBytes_FromStringAndSize(NULL, stride * slots.count * sizeof(Found))
    layout = <Layout*>allocate(kept, 1, sizeof(Layout))
    layout.wanted = <Expected*>allocate(kept, slots.count, sizeof(Expected))
    layout.columns = <Gathering*>allocate(kept, slots.count, sizeof(Gathering))
    for i in range(slots.count):
        column = &layout.columns[i]
        column.slot, column.found = &slots.each[i], <Found*>PyBytes_AS_STRING(found) + i * stride
        column.tally.uniform, column.direct_kind = VARIES, -1
        if column.slot.form == ONE and column.slot.kind != BYTES and not column.slot.steps:
            direct[i] = empty(rows, dtype_of(column.slot))
            column.direct, column.direct_kind = data_of(direct[i]), column.slot.kind
    with nogil:
        for row in range(rows):
            is_declined[row] = not (
                0 <= starts[row] <= ends[row] <= data.shape[0]
                and ends[row] - starts[row] < INT32_MAX
                and sort_out(slots, layout, base + starts[row], base + ends[row], row)
            )
            any_declined |= is_declined[row]
    if any_declined:
        raise Irregular(declined)
    columns = [make_arrays(&layout.columns[i], rows, own, made) for i, own in enumerate(direct)]
    with nogil:
        for i in range(slots.count):
            fill_counts(&layout.columns[i], rows)
            fill_values(&layout.columns[i])
    for i in range(slots.count):
        if layout.columns[i].sizes:
            columns[i] = columns[i]._replace(values=columns[i][0][:layout.columns[i].tally.size])
    return columns
