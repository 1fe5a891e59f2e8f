# One record's cells to its payload, and one column for each slot to many payloads.
#
# The output is written from its last byte to its first, so each length is known when it is needed.

cdef enum:
    LARGE = 16384

cdef struct Output:
    uint8_t* base
    uint8_t* p
    uint8_t* end
    PyObject* owner  # A list that holds the array under `base`, unless that is on the stack.
    PyObject* large  # A list of the values that only have room left for them, with their places.

cdef struct Piece:
    Bytes p
    Py_ssize_t size

cdef struct Supply:  # What is left of a SlotColumn.
    Strided values, counts, steps  # For bytes, the values are Pieces.


cdef int grow(Output* out, size_t more) except -1 with gil:
    cdef size_t used = out.end - out.p, capacity = 2 * used + more + 1024
    array = empty(capacity, UINT8)
    cdef uint8_t* base = <uint8_t*>data_of(array)
    if used:
        memcpy(base + capacity - used, out.p, used)
    (<list>out.owner)[:] = [array]
    out[0] = Output(base, base + capacity - used, base + capacity, out.owner, out.large)


cdef inline int reserve(Output* out, size_t more) except -1 nogil:
    return 0 if <size_t>(out.p - out.base) >= more else grow(out, more)


cdef inline int put(Output* out, const void* data, size_t size) except -1 nogil:
    reserve(out, size)
    out.p -= size
    memcpy(out.p, data, size)


cdef inline uint8_t* prepend_header(uint8_t* p, const uint8_t* end, int number) noexcept nogil:
    """Make the bytes from `p` to `end` into a length-delimited field. Needs 11 free bytes."""
    if end - p < 128:
        (p - 1)[0] = end - p
        p -= 2
    else:
        p = prepend_varint(p, end - p) - 1
    p[0] = number << 3 | 2
    return p


# Each of these closes what was put since `mark`, which is how many bytes the output held then.

cdef inline int close_field(Output* out, Py_ssize_t mark, int number) except -1 nogil:
    reserve(out, 11)
    out.p = prepend_header(out.p, out.end - mark, number)


cdef inline int close_feature(Output* out, Py_ssize_t mark, int kind) except -1 nogil:
    reserve(out, 22)
    cdef uint8_t* p = out.p
    cdef uint8_t* end = out.end - mark
    if kind != BYTES and p != end:  # Numbers are packed into one field.
        p = prepend_header(p, end, 1)
    out.p = prepend_header(p, end, kind)


cdef inline int close_entry(Output* out, Py_ssize_t mark, const Slot* slot) except -1 nogil:
    reserve(out, slot.key_size + 33)
    cdef uint8_t* end = out.end - mark
    cdef uint8_t* key = prepend_header(out.p, end, 2) - slot.key_size
    memcpy(key, slot.key, slot.key_size)
    out.p = prepend_header(prepend_header(key, key + slot.key_size, 1), end, 1)


cdef inline int put_number_entry(Output* out, const Slot* slot, Bytes item) except -1 nogil:
    """The whole entry of one int64 or float32, for a key so short that each length is a byte."""
    reserve(out, slot.key_size + 20)
    cdef uint8_t* end = out.p
    cdef uint8_t* p = end - 4
    if slot.kind == INT:
        p = prepend_varint(end, load64(item))
    else:
        memcpy(p, item, 4)
    cdef uint64_t headers = (0x000A02020412ULL | slot.kind << 19) + (end - p) * 0x010001000100ULL
    headers <<= 16
    memcpy(p - 8, &headers, 8)
    p -= slot.key_size + 10
    memcpy(p + 4, slot.key, slot.key_size)
    headers = 0x000A000A | (end - p - 2) << 8 | slot.key_size << 24
    memcpy(p, &headers, 4)
    out.p = p


cdef inline int put_numbers(Output* out, Strided* items, int64_t count, int kind) except -1 nogil:
    """Use up the last `count` items."""
    cdef Py_ssize_t stride = items.stride
    items.left -= count
    cdef Bytes first = items.first + items.left * stride
    if count > PY_SSIZE_T_MAX // 16:  # With a stride of 0, an array can be of any length.
        with gil:
            raise MemoryError
    reserve(out, count * (10 if kind == INT else 4))
    cdef uint8_t* p = out.p
    if kind == INT and stride == 8 and count > 2:
        p = vectors.prepend_varints(p, first, count)
    elif kind == INT:
        for i in range(count - 1, -1, -1):
            p = prepend_varint(p, load64(first + i * stride))
    elif stride == 4 and count > 1:
        p -= 4 * count
        memcpy(p, first, 4 * count)
    else:
        for i in range(count - 1, -1, -1):
            p -= 4
            memcpy(p, first + i * stride, 4)
    out.p = p


cdef inline Bytes bytes_of(value, bint is_text, Py_ssize_t* size) except NULL:
    """The contents of a bytes object, or the UTF-8 of a str."""
    require(type(value) is (str if is_text else bytes))
    if is_text:
        return <Bytes>PyUnicode_AsUTF8AndSize(value, size)
    size[0] = len(<bytes>value)
    return <Bytes>PyBytes_AS_STRING(value)


# One record.

cdef int leave_room(Output* out, value, Py_ssize_t size) except -1:
    """A large value is copied only once, straight into the payload, when its size is known."""
    reserve(out, size + LARGE)
    out.p -= size
    (<list>out.large).append((out.end - out.p, memoryview(value)))


cdef inline int put_value(Output* out, value, const Slot* slot) except -1:
    cdef int64_t integer = 0
    cdef Py_ssize_t size = 0, mark = out.end - out.p
    if slot.kind == INT:
        require(as_int64(<PyObject*>value, &integer))
        reserve(out, 10)
        out.p = prepend_varint(out.p, integer)
    elif slot.kind == FLOAT:
        require(type(value) is float)
        number = PyFloat_AS_DOUBLE(<PyObject*>value)
        require(not (overflows(number) or (slot.exact and is_rounded(number))))
        narrow = <float>number
        put(out, &narrow, 4)
    else:
        text = bytes_of(value, slot.text, &size)
        if size >= LARGE and not slot.text:
            leave_room(out, value, size)
        else:
            put(out, text, size)
        close_field(out, mark, 1)


cdef int put_list(Output* out, list values, const Slot* slot) except -1:
    if slot.kind != INT:
        for value in reversed(values):
            put_value(out, value, slot)
        return 0
    count = len(values)
    reserve(out, 18 * count)  # The int64s wait at the far end, out of their varints' way.
    require(take_integers(values, count, <int64_t*>out.base, INT64_MIN, INT64_MAX))
    out.p = vectors.prepend_varints(out.p, out.base, count)


cdef int put_feature(Output* out, cell, const Slot* slot) except -1:
    cdef Strided numbers
    mark = out.end - out.p
    if cell is NO_KIND:
        return 0
    if slot.form == ONE:
        put_value(out, cell, slot)
    elif slot.form != ARRAY:
        require(type(cell) is list)
        put_list(out, <list>cell, slot)
    else:
        require(view_of(cell, INT64 if slot.kind == INT else FLOAT32, &numbers))
        if slot.kind == FLOAT and numbers.stride == 4 and 4 * numbers.left >= LARGE:
            leave_room(out, cell, 4 * numbers.left)
        else:
            put_numbers(out, &numbers, numbers.left, slot.kind)
    close_feature(out, mark, slot.kind)


cdef int put_entry(Output* out, cell, const Slot* slot) except -1:
    entry = out.end - out.p
    if slot.steps:
        require(type(cell) is list)
        for step in reversed(<list>cell):
            mark = out.end - out.p
            put_feature(out, step, slot)
            close_field(out, mark, 1)
    else:
        put_feature(out, cell, slot)
    close_entry(out, entry, slot)


cdef int put_sections(Output* out, Cells cells) except -1:
    cdef const Slots* slots = &cells.shortcut.slots
    cdef Py_ssize_t index = -1
    cdef int steps
    while (index := cells.next(index + 1, slots.count)) < slots.count:
        set_bit(cells.turns, slots.each[index].turn)
    turn = next_bit(cells.turns, 0, slots.count)
    for steps in range(slots.sequence, -1, -1):
        section = out.end - out.p
        while turn < <size_t>slots.count and slots.each[slots.order[turn]].steps == steps:
            put_entry(out, cells.get(slots.order[turn]), &slots.each[slots.order[turn]])
            turn = next_bit(cells.turns, turn + 1, slots.count)
        close_field(out, section, 2 if steps else 1)
    require(out.end - out.p < INT32_MAX)


cdef bytes encode_cells(Cells cells):
    """None declines."""
    cdef int64_t[4096] stack  # The output, unless it grows.
    cdef Py_ssize_t gap, left
    owner, large, end = [], [], <uint8_t*>stack + sizeof(stack)
    out = Output(<uint8_t*>stack, end, end, <PyObject*>owner, <PyObject*>large)
    try:
        split_cells(cells)
        put_sections(&out, cells)
    except (Declined, UnicodeEncodeError):
        return None
    left = out.end - out.p
    payload = PyBytes_FromStringAndSize(NULL, left)
    end = <uint8_t*>PyBytes_AS_STRING(payload) + left
    for gap, value in reversed(large):
        view = PyMemoryView_GET_BUFFER(value)
        memcpy(end - left, out.end - left, left - gap)
        memcpy(end - gap, view.buf, view.len)
        left = gap - view.len
    memcpy(end - left, out.end - left, left)
    return payload


# Columns, from the last row to the first. The GIL is not held, so lengths are checked as they are
# used.

cdef int cut_buffer(values, sizes, bint is_text, Piece* pieces) except -1:
    cdef Strided data, lengths
    cdef int64_t size
    require(view_of(values, UINT8, &data) and view_of(sizes, INT64, &lengths))
    for i in range(lengths.left):
        size = load64(lengths.first + i * lengths.stride)
        require(0 <= size <= data.left and (not is_text or is_utf8(data.first, data.first + size)))
        pieces[i] = Piece(data.first, size)
        data.first += size
        data.left -= size
    require(data.left == 0)


cdef int open_supply(column, const Slot* slot, Supply* supply, list kept) except -1:
    """Point `supply` into a SlotColumn, and add whatever it points to to `kept`."""
    values, counts, steps, sizes = column[:4]
    kept.append((values, counts, steps))
    require(view_of(counts, INT64, &supply.counts))
    require(not slot.steps or view_of(steps, INT64, &supply.steps))
    if slot.kind != BYTES:
        return require(view_of(values, INT64 if slot.kind == INT else FLOAT32, &supply.values))
    if sizes is not None:
        values, sizes = np.ascontiguousarray(values), np.array(sizes)
    else:
        values = values.tolist() if type(values) is ndarray else list(values)
    kept.append(values)
    count = len(values if sizes is None else sizes)
    pieces = <Piece*>allocate(kept, count, sizeof(Piece))
    supply.values = Strided(<Bytes>pieces, sizeof(Piece), count)
    if sizes is not None:
        return cut_buffer(values, sizes, slot.text, pieces)
    for i in range(count):
        pieces[i].p = bytes_of((<list?>values)[i], slot.text, &pieces[i].size)


cdef size_t likely_size(const Slot* slot, const Supply* supply, Py_ssize_t rows) noexcept nogil:
    """A little more than the column usually takes, so that the output seldom has to grow."""
    cdef size_t size = rows * (slot.key_size + 8) + supply.counts.left * 8 + supply.values.left * 4
    for i in range(supply.values.left if slot.kind == BYTES else 0):
        size += (<const Piece*>supply.values.first)[i].size
    return size


cdef inline int64_t take_length(Strided* lengths) noexcept nogil:
    """The last length that is left, or an invalid one if there is none."""
    return <int64_t>load64(take_last(lengths)) if lengths.left else VARIES


cdef inline Bytes take_last(Strided* items) noexcept nogil:
    items.left -= 1
    return items.first + items.left * items.stride


cdef inline int put_supplied(Output* out, Strided* values, int64_t count, int kind) except -1 nogil:
    """One Feature, of the last `count` values."""
    mark = out.end - out.p
    if not 0 <= count <= values.left:
        return require(count == NO_KIND_COUNT)
    if kind != BYTES:
        put_numbers(out, values, count, kind)
    else:
        for _ in range(count):
            piece, field = <const Piece*>take_last(values), out.end - out.p
            put(out, piece.p, piece.size)
            close_field(out, field, 1)
    close_feature(out, mark, kind)


cdef int put_row(Output* out, const Slots* slots, Supply* supplies, bint steps) except -1 nogil:
    """One section of the last row that is left."""
    section = out.end - out.p
    for turn in range(slots.count):
        slot, supply = &slots.each[slots.order[turn]], &supplies[slots.order[turn]]
        if slot.steps != steps:
            continue
        count, entry = take_length(&supply.steps if steps else &supply.counts), out.end - out.p
        if count == 1 and slot.kind != BYTES and not steps and slot.key_size < 100:
            require(supply.values.left > 0)
            put_number_entry(out, slot, take_last(&supply.values))
        elif count != MISSING_COUNT and not steps:
            put_supplied(out, &supply.values, count, slot.kind)
            close_entry(out, entry, slot)
        elif count != MISSING_COUNT:
            require(count >= 0)
            for _ in range(count):
                mark = out.end - out.p
                put_supplied(out, &supply.values, take_length(&supply.counts), slot.kind)
                close_field(out, mark, 1)
            close_entry(out, entry, slot)
    close_field(out, section, 2 if steps else 1)


cdef object encode_columns(const Slots* slots, columns, Py_ssize_t rows):
    require(len(columns) == slots.count and rows >= 0)
    cdef size_t size = 8 * rows
    kept, owner, bounds = [], [], empty(rows + 1, INT64)
    from_end = <int64_t*>data_of(bounds)
    out = Output(NULL, NULL, NULL, <PyObject*>owner, NULL)
    supplies = <Supply*>allocate(kept, slots.count, sizeof(Supply))
    for i in range(slots.count):
        open_supply(columns[i], &slots.each[i], &supplies[i], kept)
        size += likely_size(&slots.each[i], &supplies[i], rows)
    grow(&out, size)
    with nogil:
        from_end[rows] = 0
        for row in range(rows - 1, -1, -1):
            if slots.sequence:
                put_row(&out, slots, supplies, True)
            put_row(&out, slots, supplies, False)
            from_end[row] = out.end - out.p
            require(from_end[row] - from_end[row + 1] < INT32_MAX)
    for i in range(slots.count):
        require(supplies[i].values.left == supplies[i].counts.left == supplies[i].steps.left == 0)
    offsets = (out.end - out.p) - bounds
    return Payloads(owner[0][out.p - out.base:].data, offsets[:rows], offsets[1:])
