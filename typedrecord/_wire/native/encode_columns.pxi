# One column for each slot to many payloads, from the last row to the first. Each `put_` function
# returns False to decline. Lengths are checked as they are used, since the GIL is not held.

cdef struct Piece:
    Bytes p
    Py_ssize_t size

cdef struct Supply:
    Strided values, counts, steps  # For bytes, the values are Pieces.


cdef int pieces_of_buffer(values, sizes, bint is_text, Piece* pieces) except -1:
    cdef Strided data, lengths
    cdef Py_ssize_t i
    cdef int64_t size
    if not (view_of(values, UINT8, &data) and view_of(sizes, INT64, &lengths)):
        return False
    for i in range(lengths.left):
        size = load64(lengths.first + i * lengths.stride)
        if not 0 <= size <= data.left or (is_text and not is_utf8(data.first, data.first + size)):
            return False
        pieces[i] = Piece(data.first, size)
        data.first += size
        data.left -= size
    return data.left == 0


cdef int open_supply(column, const Slot* slot, Supply* supply, list held) except -1:
    """Point `supply` into a SlotColumn. `held` keeps alive whatever it points to."""
    cdef Py_ssize_t i
    values, counts, steps, sizes = column[:4]
    held.append((values, counts, steps))
    if not view_of(counts, INT64, &supply.counts):
        return False
    if slot.steps and not view_of(steps, INT64, &supply.steps):
        return False
    if slot.kind != BYTES:
        return view_of(values, INT64 if slot.kind == INT else FLOAT32, &supply.values)
    if sizes is not None:
        values, sizes = np.ascontiguousarray(values), np.array(sizes)
    else:
        values = values.tolist() if type(values) is ndarray else list(values)
    cdef Py_ssize_t count = len(values if sizes is None else sizes)
    memory = empty((count, sizeof(Piece)), UINT8)
    held.append((values, memory))
    cdef Piece* pieces = <Piece*>data_of(memory)
    supply.values = Strided(<Bytes>pieces, sizeof(Piece), count)
    if sizes is not None:
        return pieces_of_buffer(values, sizes, slot.text, pieces)
    for i in range(count):
        pieces[i].p = bytes_of((<list?>values)[i], slot.text, &pieces[i].size)
        if pieces[i].p == NULL:
            return False
    return True


cdef size_t likely_size(const Slot* slot, const Supply* supply, Py_ssize_t rows) noexcept nogil:
    """A little more than the column usually takes, so that the output seldom has to grow."""
    cdef size_t size = rows * (slot.key_size + 8) + supply.counts.left * 8 + supply.values.left * 4
    cdef Py_ssize_t i
    for i in range(supply.values.left if slot.kind == BYTES else 0):
        size += (<const Piece*>supply.values.first)[i].size
    return size


cdef inline int64_t take_length(Strided* lengths) noexcept nogil:
    """The last length that is left, or an invalid one if there is none."""
    if not lengths.left:
        return VARIES
    lengths.left -= 1
    return load64(lengths.first + lengths.left * lengths.stride)


cdef inline int put_supplied(Output* out, Strided* values, int64_t count, int kind) except -1 nogil:
    """One Feature, of the last `count` values."""
    cdef Py_ssize_t field, mark = out.end - out.p
    cdef const Piece* piece
    if not 0 <= count <= values.left:
        return count == NO_KIND
    if kind != BYTES:
        put_numbers(out, values, count, kind)
    else:
        for _ in range(count):
            values.left -= 1
            piece, field = <const Piece*>values.first + values.left, out.end - out.p
            put(out, piece.p, piece.size)
            close_field(out, field, 1)
    close_feature(out, mark, kind)
    return True


cdef int put_row(Output* out, const Slots* slots, Supply* supplies, bint steps) except -1 nogil:
    """One section of the last row that is left."""
    cdef Py_ssize_t i, entry, mark, section = out.end - out.p
    cdef const Slot* slot
    cdef Supply* supply
    cdef int64_t count
    cdef Bytes item
    for i in range(slots.count - 1, -1, -1):
        slot, supply = &slots.each[slots.order[i]], &supplies[slots.order[i]]
        if slot.steps != steps:
            continue
        count, entry = take_length(&supply.steps if steps else &supply.counts), out.end - out.p
        if count == MISSING:
            continue
        if count == 1 and slot.kind != BYTES and not steps and slot.key_size < 100:
            if not supply.values.left:
                return False
            supply.values.left -= 1
            item = supply.values.first + supply.values.left * supply.values.stride
            put_number_entry(out, slot, item)
            continue
        if not steps:
            if not put_supplied(out, &supply.values, count, slot.kind):
                return False
        elif count < 0:
            return False
        else:
            while count:
                mark = out.end - out.p
                if not put_supplied(out, &supply.values, take_length(&supply.counts), slot.kind):
                    return False
                close_field(out, mark, 1)
                count -= 1
        close_entry(out, entry, slot)
    close_field(out, section, 2 if steps else 1)
    return True


cdef tuple encode_columns(const Slots* slots, columns, Py_ssize_t rows):
    cdef Py_ssize_t i, row, mark
    cdef size_t size = 8 * rows
    held, owner, bounds = [], [], empty(rows + 1, INT64)
    cdef int64_t* from_end = <int64_t*>data_of(bounds)
    cdef Output out = Output(NULL, NULL, NULL, <PyObject*>owner)
    cdef Supply* supplies = <Supply*>allocate(slots.count, sizeof(Supply))
    try:
        for i in range(slots.count):
            if not open_supply(columns[i], &slots.each[i], &supplies[i], held):
                return None
            size += likely_size(&slots.each[i], &supplies[i], rows)
        grow(&out, size)
        with nogil:
            from_end[rows] = 0
            for row in range(rows - 1, -1, -1):
                mark = out.end - out.p
                if slots.sequence and not put_row(&out, slots, supplies, True):
                    break
                if not put_row(&out, slots, supplies, False) or out.end - out.p - mark >= INT32_MAX:
                    break
                from_end[row] = out.end - out.p
            else:
                row = -1
        for i in range(slots.count):
            if supplies[i].values.left or supplies[i].counts.left or supplies[i].steps.left:
                return None
        return None if row >= 0 else (owner[0][out.p - out.base:], (out.end - out.p) - bounds)
    finally:
        free(supplies)


def narrowed(doubles):
    """A flat array of doubles as float32, or None if that would round any."""
    cdef Strided items
    cdef Py_ssize_t i
    cdef double number
    cdef bint any_rounded = False
    if not view_of(doubles, FLOAT64, &items):
        return None
    floats = empty(items.left, FLOAT32)
    cdef float* out = <float*>data_of(floats)
    for i in range(items.left):
        memcpy(&number, items.first + i * items.stride, 8)
        out[i] = <float>number
        any_rounded |= is_rounded(number)
    return None if any_rounded else floats
