# The parts of a payload: finding the slot of a key, checking a feature, and taking its values.

cdef enum:  # The field numbers in a Feature.
    BYTES = 1, FLOAT = 2, INT = 3
cdef enum:
    ONE, LIST, ARRAY, BUFFER
cdef enum:
    MISSING_COUNT = -1, NO_KIND_COUNT = -2, VARIES = -3
cdef enum:  # What a key may be, other than a slot's.
    UNWANTED = -1, FORBIDDEN = -2

cdef struct Slot:
    Bytes key
    Py_ssize_t key_size
    uint64_t key_tail
    int kind, form
    int32_t turn  # Its place in `order`.
    bint steps, text, exact
    bint widens  # Its floats are doubles in a column.
    bint is_split  # Its cells may need a companion.
    Py_ssize_t partner  # That one's slot, or -1 if its key is taken. For a companion, its owner's.

cdef struct Slots:
    Slot* each
    int32_t* table  # Open addressing; each entry is a slot's index plus one.
    int32_t* order  # The slots by section and then by key, from the last to the first.
    uint64_t mask
    Py_ssize_t count
    bint closed, sequence

# A Feature's packed values and their count, or a FeatureList's body and its steps.
cdef struct Extent:
    Bytes p
    int32_t size, count


cdef bint is_utf8(Bytes p, Bytes end) noexcept nogil:
    cdef uint32_t point
    while p < end:
        if end - p >= 8 and not load64(p) & 0x8080808080808080ULL:
            p += 8
        elif p[0] < 0x80:
            p += 1
        else:
            more = 1 if p[0] < 0xE0 else 2 if p[0] < 0xF0 else 3
            if p[0] < 0xC2 or p[0] > 0xF4 or end - p <= more:
                return False
            point = p[0] & (0x3F >> more)
            for i in range(1, more + 1):
                if p[i] & 0xC0 != 0x80:
                    return False
                point = point << 6 | (p[i] & 0x3F)
            if more == 2 and (point < 0x800 or 0xD800 <= point <= 0xDFFF):
                return False
            if more == 3 and not 0x10000 <= point <= 0x10FFFF:
                return False
            p += more + 1
    return True


cdef inline bint is_ascii(Bytes p, Bytes end) noexcept nogil:
    cdef uint64_t bits = load_short(p, min(end - p, 8))
    while end - p > 8 and not bits & 0x8080808080808080ULL:
        bits |= load64(end - 8)
        end -= 8
    return not bits & 0x8080808080808080ULL


cdef inline bint read_feature(Bytes p, Bytes end, const Slot* slot, Extent* extent) noexcept nogil:
    """Check one Feature and find its values. `slot` is NULL for a feature that nobody wants."""
    cdef int kind = kind_of_one_number(p, end)
    if not kind:
        return read_any_feature(p, end, slot, extent)
    extent.p, extent.size, extent.count = p + 4, end - p - 4, 1
    return slot == NULL or slot.kind == kind


cdef bint read_any_feature(Bytes p, Bytes end, const Slot* slot, Extent* extent) noexcept nogil:
    extent.p, extent.size, extent.count = p, 0, NO_KIND_COUNT
    if p == end:
        return True
    cdef int kind = p[0] >> 3
    if not BYTES <= kind <= INT or (slot != NULL and kind != slot.kind):
        return False
    if open_field(&p, end, kind) != end:
        return False
    if kind != BYTES and p != end and open_field(&p, end, 1) != end:
        return False
    extent.p, extent.size, extent.count = p, end - p, 0
    if kind == INT:
        if p < end:
            extent.count = -1 if (end - 1)[0] & 0x80 else vectors.count_varints(p, end - p)
        return extent.count >= 0
    if kind == FLOAT:
        extent.count = extent.size // 4
        return extent.size % 4 == 0
    # The headers of short values are ASCII too, so most lists of text pass as a whole.
    cdef bint is_doubted = slot != NULL and slot.text and p < end and not is_ascii(p, end)
    while p < end:
        stop = open_field(&p, end, 1)
        if stop == NULL or (is_doubted and not is_utf8(p, stop)):
            return False
        p = stop
        extent.count += 1
    return True


cdef inline bint next_step(Bytes* cursor, Bytes end, const Slot* slot, Extent* step) noexcept nogil:
    start = cursor[0]
    cursor[0] = open_field(&start, end, 1)
    return cursor[0] != NULL and read_feature(start, cursor[0], slot, step)


cdef bint read_steps(Bytes p, Bytes end, const Slot* slot, Extent* extent) noexcept nogil:
    """`read_feature` for a FeatureList."""
    cdef Extent step
    extent[0] = Extent(p, end - p, 0)
    while p < end:
        if not next_step(&p, end, slot, &step):
            return False
        extent.count += 1
    return True


cdef inline void copy_numbers(const Extent* extent, int kind, void* out) noexcept nogil:
    if kind == FLOAT and extent.count == 1:
        memcpy(out, extent.p, 4)
    elif kind == FLOAT:
        memcpy(out, extent.p, extent.size)
    elif extent.count == 1 and extent.size <= 8:
        (<int64_t*>out)[0] = squeeze(load_short(extent.p, extent.size))
    else:
        vectors.take_varints(extent.p, extent.size, <int64_t*>out)


cdef inline uint64_t tail_of(Bytes p, Py_ssize_t size) noexcept nogil:
    """A key's last 8 bytes. Among shorter keys of one size, it tells all apart."""
    if size >= 8:
        return load64(p + size - 8)
    if size >= 4:
        return load32(p) | <uint64_t>load32(p + size - 4) << 32
    return p[0] | p[size // 2] << 8 | p[size - 1] << 16 if size else 0


cdef inline bint is_same(
    Bytes known, Py_ssize_t known_size, uint64_t tail, Bytes p, Py_ssize_t size
) noexcept nogil:
    if known_size != size or tail != tail_of(p, size):
        return False
    return size <= 8 or memcmp(known, p, size - 8) == 0


cdef inline uint64_t hash_key(Bytes p, Py_ssize_t size) noexcept nogil:
    cdef uint64_t mixed = 0
    cdef Py_ssize_t i = 0
    while size - i > 8:
        mixed = (mixed ^ load64(p + i)) * 0x9E3779B97F4A7C15ULL
        i += 8
    mixed ^= tail_of(p, size)
    return ((mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15ULL) >> 40


cdef inline int find(const Slots* slots, Bytes key, Py_ssize_t size, bint steps) noexcept nogil:
    """The key's slot, UNWANTED or FORBIDDEN."""
    cdef uint64_t place = hash_key(key, size) & slots.mask
    while (index := slots.table[place] - 1) >= 0:
        slot = &slots.each[index]
        if is_same(slot.key, slot.key_size, slot.key_tail, key, size) and slot.steps == steps:
            return index if index < slots.count else FORBIDDEN
        place = (place + 1) & slots.mask
    return UNWANTED if not slots.closed and is_utf8(key, key + size) else FORBIDDEN


cdef void add_key(Slots* slots, Py_ssize_t index, bytes key, bint steps):
    slot = &slots.each[index]
    slot.key, slot.key_size, slot.steps = <Bytes>PyBytes_AS_STRING(key), len(key), steps
    slot.key_tail = tail_of(slot.key, slot.key_size)
    cdef uint64_t place = hash_key(slot.key, slot.key_size) & slots.mask
    while slots.table[place]:
        place = (place + 1) & slots.mask
    slots.table[place] = index + 1


cdef void describe(Slot* slot, declared):
    if declared.kind == "bytes" and declared.form == "array":
        raise ValueError("bytes have no array form")
    slot.kind = {"bytes": BYTES, "float": FLOAT, "int64": INT}[declared.kind]
    slot.form = ("one", "list", "array", "buffer").index(declared.form)
    slot.text, slot.exact = declared.text, declared.exact
    slot.widens = slot.kind == FLOAT and declared.has_companion
