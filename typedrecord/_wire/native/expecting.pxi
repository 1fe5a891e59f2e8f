# The first pass over many payloads: checking them, and sorting their features into columns.
#
# Each key is expected to be followed by the one that followed it last time, so most need only a
# comparison. Any other is looked up, and is expected from then on.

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

cdef enum:
    UNWANTED = 256  # How many such keys are remembered, in each section.

cdef struct Layout:
    Expected[2] before  # The start of each section.
    Expected[2][UNWANTED] unwanted
    Expected* wanted
    Gathering* columns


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
    cdef Expected* key
    if stop == NULL or end - stop < 2:
        return NULL
    cdef Py_ssize_t index = find(slots, p, stop - p, steps)
    if 0 <= index < slots.count:
        key = &layout.wanted[index]
        key.column = &layout.columns[index]
    elif index < 0 and not slots.closed and is_utf8(p, stop):
        key = &layout.unwanted[steps][hash_key(p, stop - p) % UNWANTED]
    else:
        return NULL
    key.field, key.size = field, stop - field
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
    cdef Bytes stop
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
    """Accepts exactly the payloads that `locate` does."""
    cdef Bytes section_end, entry_end
    cdef Expected* key
    cdef Gathering* column
    cdef Extent unwanted
    cdef bint steps
    while p < end:
        steps = p[0] == 0x12
        section_end, key = open_field(&p, end, 2 if steps else 1), &layout.before[steps]
        if section_end == NULL:
            return False
        while p < section_end:
            entry_end = open_field(&p, section_end, 1)
            if entry_end == NULL:
                return False
            if not is_expected(key.next, p, entry_end):
                key.next = learn(slots, layout, p, entry_end, steps)
                if key.next == NULL:
                    return False
            key = key.next
            p += key.size
            if open_field(&p, entry_end, 2) != entry_end:
                return False
            column = key.column
            if column != NULL:
                if not (take_number(column, p, entry_end, row) or note(column, p, entry_end, row)):
                    return False
            elif steps:
                if not read_feature_list(p, entry_end, NULL, &unwanted):
                    return False
            elif not read_feature(p, entry_end, NULL, &unwanted):
                return False
            p = entry_end
    return True
