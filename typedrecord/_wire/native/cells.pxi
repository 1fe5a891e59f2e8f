# One record's cells, and decoding them. A schema may have thousands of slots, and a record a dozen
# cells, so nothing here takes time for a slot that is missing, beyond its bit.

cdef struct Held:
    PyObject* cell
    Py_ssize_t count  # For a route's own use. It starts at 0.


cdef inline void set_bit(uint64_t* bits, size_t index) noexcept nogil:
    bits[index // 64] |= 1ULL << index % 64


cdef inline size_t next_bit(const uint64_t* bits, size_t start, size_t stop) noexcept nogil:
    """The first that is set from `start` on, or else `stop`."""
    cdef uint64_t word
    while start < stop:
        word = bits[start // 64] >> start % 64
        if word & 1:  # Apart, since a processor can guess this and run ahead.
            return start
        if word:
            return min(start + lowest_bit(word), stop)
        start = (start | 63) + 1
    return stop


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Cells:
    """The cells of a Shortcut's slots, with as many places again for a route's levels."""

    cdef Shortcut shortcut
    cdef uint64_t* bits  # Of the places that have a cell.
    cdef uint64_t* turns  # For encoding: the same, by the order of writing.
    cdef Held* each
    cdef Py_ssize_t size
    cdef readonly bytes payload  # What they were encoded as, if they were gathered from an object.
    cdef readonly bint is_doubted  # Whether that object has a part that is yet to be validated.

    # The rest is about the present trip along a route.
    cdef bint is_counted  # Whether one has left its levels and counts here.
    cdef bint tests_numbers, finishes
    cdef list asked  # Pairs of a test and a value, which wait until nothing else is doubted.
    cdef list for_python  # What `listed` gave, once a converter has needed that.
    cdef Py_ssize_t owed  # The members' fields and the extra fields that no item has taken yet.

    def __dealloc__(self):
        self.drop_from(0)
        PyMem_Free(self.bits)

    cdef inline bint has(self, size_t index) noexcept:
        return self.bits[index // 64] >> index % 64 & 1

    cdef inline bint has_kind(self, Py_ssize_t index) noexcept:
        return self.has(index) and self.each[index].cell != <PyObject*>NO_KIND

    cdef inline Py_ssize_t next(self, Py_ssize_t start, Py_ssize_t stop) noexcept:
        return next_bit(self.bits, start, stop)

    cdef inline object get(self, Py_ssize_t index):
        return <object>self.each[index].cell if self.has(index) else MISSING

    cdef inline Py_ssize_t count(self, Py_ssize_t index) noexcept:
        return self.each[index].count if self.has(index) else 0

    cdef inline void put(self, Py_ssize_t index, cell) noexcept:
        self.drop(index)
        if cell is not MISSING:
            Py_INCREF(cell)
            self.each[index] = Held(<PyObject*>cell, 0)
            set_bit(self.bits, index)

    cdef inline list growing(self, Py_ssize_t index):
        if not self.has(index):
            self.put(index, [])
        return <list?>self.each[index].cell

    cdef inline object take(self, Py_ssize_t index):
        """The next item of a cell."""
        cell = self.get(index)
        require(type(cell) is list and self.each[index].count < len(<list>cell))
        self.each[index].count += 1
        return (<list>cell)[self.each[index].count - 1]

    cdef inline void drop(self, size_t index) noexcept:
        if self.has(index):
            self.bits[index // 64] ^= 1ULL << index % 64
            Py_XDECREF(self.each[index].cell)

    cdef void drop_from(self, Py_ssize_t index) noexcept:
        while (index := self.next(index, self.size)) < self.size:
            self.drop(index)
            index += 1

    cdef bint equals(self, Cells other) except -1:
        """Companions are not compared, since their owners hold the exact values."""
        cdef Py_ssize_t index = -1, given = self.shortcut.given
        while (index := min(self.next(index + 1, given), other.next(index + 1, given))) < given:
            if not is_same_cell(self.get(index), other.get(index)):
                return False
        return True

    cdef void start_trip(self, bint finishes, bint tests_numbers) noexcept:
        cdef Py_ssize_t index = -1
        if self.is_counted:
            self.drop_from(self.shortcut.slots.count)
            while (index := self.next(index + 1, self.size)) < self.size:
                self.each[index].count = 0
        self.finishes, self.tests_numbers = finishes, tests_numbers
        self.is_counted, self.for_python, self.owed = True, None, 0

    cpdef list listed(self):
        """One cell for each slot but the companions'. Those of a user's object are copies."""
        if self.shortcut is None:
            raise ValueError("only a Shortcut makes Cells")
        cdef Py_ssize_t index = -1, given = self.shortcut.given
        cdef list cells = [MISSING] * given
        while (index := self.next(index + 1, given)) < given:
            cells[index] = self.get(index) if self.payload is None else copied(self.get(index))
        return cells


cdef Cells new_cells(Shortcut shortcut):
    cdef Cells cells = Cells.__new__(Cells)
    cdef size_t size = 2 * shortcut.slots.count, words = size // 64 + 1
    cells.bits = <uint64_t*>PyMem_Malloc(16 * words + size * sizeof(Held))
    if cells.bits == NULL:
        raise MemoryError
    memset(cells.bits, 0, 16 * words)
    cells.turns, cells.each = cells.bits + words, <Held*>(cells.bits + 2 * words)
    cells.shortcut, cells.size = shortcut, size
    return cells


cdef Cells cells_from(Shortcut shortcut, list listed):
    cdef tuple given = tuple(listed)
    if len(given) != shortcut.given:
        raise ValueError("there must be one cell for each slot")
    cells = new_cells(shortcut)
    for index in range(len(given)):
        cells.put(index, given[index])
    return cells


cdef object copied(cell):
    if type(cell) is list:
        return [copied(step) for step in <list>cell]
    return cell.copy() if type(cell) is ndarray else cell


cdef bint is_same_cell(one, other) except -1:
    """Unlike `==`, it tells 1 from True and 0.0 from -0.0, and takes a NaN for itself."""
    cdef double first, second
    cdef Py_ssize_t i = 0
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is float:
        first, second = one, other
        return memcmp(&first, &second, 8) == 0
    if type(one) is ndarray:
        return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())
    if type(one) is not list:
        return one == other
    while i < min(len(<list>one), len(<list>other)):
        if not is_same_cell((<list>one)[i], (<list>other)[i]):
            return False
        i += 1
    return len(<list>one) == len(<list>other)


cdef Cells decode_payload(Shortcut shortcut, payload):
    """None declines. That is usual where there are versions or aliases, so it raises nothing."""
    cdef Py_buffer view
    cells = new_cells(shortcut)
    PyObject_GetBuffer(payload, &view, PyBUF_SIMPLE)
    try:
        start = <Bytes>view.buf
        if view.len >= INT32_MAX or not take_entries(cells, start, start + view.len):
            return None
    finally:
        PyBuffer_Release(&view)
    for index, choices in shortcut.expected:
        if not cells.has(index) or (choices and cells.get(index) not in choices):
            return None
    fold_cells(cells, True)
    return cells


cdef bint take_entries(Cells cells, Bytes p, Bytes end) except -1:
    """Check a whole payload, and make the cells of the slots that are in it."""
    cdef const Slots* slots = &cells.shortcut.slots
    cdef Bytes stop, section_end = p
    cdef Extent part
    cdef bint steps = False
    while (stop := open_entry(&p, &section_end, end, &steps)) != NULL:
        key = p
        p = key_end = open_field(&key, stop, 1)
        if p == NULL or open_field(&p, stop, 2) != stop:
            return False
        index = find(slots, key, key_end - key, steps)
        slot = &slots.each[index] if index >= 0 else NULL
        if index == FORBIDDEN or (slot and cells.has(index)):  # Or the key is there twice.
            return False
        if not (read_steps(p, stop, slot, &part) if steps else read_feature(p, stop, slot, &part)):
            return False
        if slot:
            cells.put(index, step_cells(slot, &part) if steps else cell_of(slot, &part))
        p = stop
    return p == end


cdef inline object next_value(Bytes* cursor, Bytes end, const Slot* slot):
    cdef float number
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


cdef inline object cell_of(const Slot* slot, const Extent* extent):
    cdef Bytes p = extent.p
    if extent.count < 0:
        return NO_KIND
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


cdef list step_cells(const Slot* slot, const Extent* extent):
    cdef Bytes p = extent.p
    cdef Extent step
    cdef list cells = PyList_New(extent.count)
    for i in range(extent.count):
        next_step(&p, extent.p + extent.size, slot, &step)
        set_item(cells, i, cell_of(slot, &step))
    return cells


cdef inline void set_item(list items, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyList_SET_ITEM(items, index, item)


# Splitting cells and folding them; see `examples/companions.py`. Doubles are done here, since most
# models have a float, and zones by the companion's own methods.

cdef int split_cells(Cells cells) except -1:
    """Give the cells their companions."""
    cdef Py_ssize_t index = -1, given = cells.shortcut.given
    while (index := cells.next(index + 1, given)) < given:
        slot = &cells.shortcut.slots.each[index]
        if not slot.is_split:
            continue
        cell, held = cells.get(index), None
        if slot.kind == FLOAT:
            held = split_steps(cell) if slot.steps else split_doubles(cell)
        elif type(cell) is not int:
            cell, held = cells.shortcut.companions[index].split(cell)
            cells.put(index, cell)
        if type(held) is list:
            require(slot.partner >= 0)
            cells.put(slot.partner, held)


cdef int fold_cells(Cells cells, bint doubles_too) except -1:
    """Splitting takes the zones from times, and leaves doubles as they are."""
    cdef const Slots* slots = &cells.shortcut.slots
    cdef Py_ssize_t index = cells.shortcut.given - 1
    while (index := cells.next(index + 1, slots.count)) < slots.count:
        owner = slot_among(slots.each[index].partner, slots.count)
        cell, held, exact = cells.get(owner), cells.get(index), None
        if slots.each[owner].kind != FLOAT:
            exact = cells.shortcut.companions[owner].fold(cell, held)
        elif doubles_too:
            exact = fold_steps(cell, held) if slots.each[owner].steps else fold_doubles(cell, held)
        if exact is not None:
            cells.put(owner, exact)


cdef list split_steps(cell):
    held = [split_doubles(step) or [] for step in <list>cell] if type(cell) is list else []
    return held if any(held) else None


cdef list fold_steps(cell, list held):
    if type(cell) is not list or len(<list>cell) != len(held):
        return None
    exact = [fold_doubles((<list>cell)[i], held[i]) for i in range(len(held))]
    return None if None in exact else exact


cdef list split_doubles(feature):
    """A Feature's companion, or None if it needs none. Encoding declines what is not a float."""
    cdef double number
    if type(feature) is float:
        number = PyFloat_AS_DOUBLE(<PyObject*>feature)
        return [PyBytes_FromStringAndSize(<char*>&number, 8)] if is_rounded(number) else None
    if type(feature) is not list:
        return None
    for value in <list>feature:
        if type(value) is float and is_rounded(PyFloat_AS_DOUBLE(<PyObject*>value)):
            break
    else:
        return None
    cdef tuple values = tuple(feature)  # Another thread may change the user's list.
    data = PyBytes_FromStringAndSize(NULL, 8 * len(values))
    for i in range(len(values)):
        value = values[i]
        number = PyFloat_AS_DOUBLE(<PyObject*>value) if type(value) is float else 0
        memcpy(PyBytes_AS_STRING(data) + 8 * i, &number, 8)
    return [data]


cdef object fold_doubles(feature, held):
    """A decoded Feature's exact cell, or None if its companion does not fit it."""
    cdef double number
    if type(held) is not list or not <list>held:
        return feature
    cdef bytes data = (<list>held)[0]
    if len(<list>held) > 1:
        return None
    if feature is NO_KIND:
        return None if data else feature
    if type(feature) is float and len(data) == 8:
        memcpy(&number, PyBytes_AS_STRING(data), 8)
        return number if rounds_to(number, feature) else None
    if type(feature) is not list or len(data) != 8 * len(<list>feature):
        return None
    cdef list exact = list(<list>feature)
    for i in range(len(exact)):
        memcpy(&number, PyBytes_AS_STRING(data) + 8 * i, 8)
        if not rounds_to(number, exact[i]):
            return None
        exact[i] = number
    return exact


cdef inline bint rounds_to(double exact, double stored) noexcept:
    cdef double narrow = <float>exact
    if stored != stored:
        return exact != exact
    return memcmp(&narrow, &stored, 8) == 0 and not overflows(exact)
