# One record's cells. A schema may have thousands of slots, and a record a dozen cells, so nothing
# here takes time for a slot that is missing, beyond its bit.

cdef struct Held:
    PyObject* cell
    Py_ssize_t count  # For a route's own use. It starts at 0.


cdef inline bint has_bit(const uint64_t* bits, size_t index) noexcept nogil:
    return bits[index // 64] >> index % 64 & 1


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


cdef void* allocate_behind_bits(size_t count, size_t size, uint64_t** bits) except NULL:
    """Room for `count` items, which is not cleared, behind as many bits that are. Free `bits`."""
    cdef size_t words = count // 64 + 1
    bits[0] = <uint64_t*>PyMem_Malloc(8 * words + count * size)
    if bits[0] == NULL:
        raise MemoryError
    memset(bits[0], 0, 8 * words)
    return bits[0] + words


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Cells:
    """The cells of a Shortcut's slots, with as many places again for a route's levels."""

    cdef Shortcut shortcut
    cdef uint64_t* bits
    cdef Held* each
    cdef Py_ssize_t size
    cdef bint is_counted  # Whether a route has left its levels and counts here.
    cdef readonly bytes payload  # What they were encoded as, if they were gathered from an object.
    cdef readonly bint is_doubted  # Whether that object has a part that is yet to be validated.

    def __dealloc__(self):
        self.drop_from(0)
        PyMem_Free(self.bits)

    cdef inline bint has(self, Py_ssize_t index) noexcept:
        return has_bit(self.bits, index)

    cdef inline Py_ssize_t next(self, Py_ssize_t start, Py_ssize_t stop) noexcept:
        return next_bit(self.bits, start, stop)

    cdef inline object get(self, Py_ssize_t index):
        return <object>self.each[index].cell if self.has(index) else self.shortcut.missing

    cdef inline Py_ssize_t count(self, Py_ssize_t index) noexcept:
        return self.each[index].count if self.has(index) else 0

    cdef inline void put(self, Py_ssize_t index, cell) noexcept:
        self.drop(index)
        if <PyObject*>cell != self.shortcut.slots.missing:
            Py_INCREF(cell)
            self.each[index] = Held(<PyObject*>cell, 0)
            set_bit(self.bits, index)

    cdef inline list growing(self, Py_ssize_t index):
        if not self.has(index):
            self.put(index, [])
        return <list?>self.each[index].cell

    cdef inline void drop(self, size_t index) noexcept:
        if self.has(index):
            self.bits[index // 64] ^= 1ULL << index % 64
            Py_XDECREF(self.each[index].cell)

    cdef void drop_from(self, size_t first) noexcept:
        cdef size_t word
        cdef uint64_t held
        for word in range(first // 64, (self.size + 63) // 64):
            held = self.bits[word] & (~0ULL << first % 64 if word == first // 64 else ~0ULL)
            self.bits[word] ^= held
            while held:
                Py_XDECREF(self.each[64 * word + lowest_bit(held)].cell)
                held &= held - 1

    cdef bint equals(self, Cells other) except -1:
        """Companions are not compared, since their owners hold the exact values."""
        cdef Py_ssize_t word, index, given = self.shortcut.given
        cdef uint64_t held
        for word in range(given // 64 + 1):
            held = self.bits[word] | other.bits[word]
            while held and (index := 64 * word + lowest_bit(held)) < given:
                if not (self.has(index) and other.has(index)):
                    return False
                if not is_same_cell(<object>self.each[index].cell, <object>other.each[index].cell):
                    return False
                held &= held - 1
        return True

    cdef void start_counting(self) noexcept:
        cdef Py_ssize_t index = -1
        if self.is_counted:
            self.drop_from(self.shortcut.slots.count)
            while (index := self.next(index + 1, self.size)) < self.size:
                self.each[index].count = 0
        self.is_counted = True

    cpdef list listed(self):
        """One cell for each slot but the companions'. Those of a user's object are copies."""
        if self.shortcut is None:
            raise ValueError("only a Shortcut makes Cells")
        cdef Py_ssize_t index = -1, given = self.shortcut.given
        cdef list cells = [self.shortcut.missing] * given
        while (index := self.next(index + 1, given)) < given:
            cells[index] = self.get(index) if self.payload is None else copied(self.get(index))
        return cells


cdef Cells new_cells(Shortcut shortcut):
    cdef Cells cells = Cells.__new__(Cells)
    cells.each = <Held*>allocate_behind_bits(2 * shortcut.slots.count, sizeof(Held), &cells.bits)
    cells.shortcut, cells.size = shortcut, 2 * shortcut.slots.count
    return cells


cdef Cells cells_from(Shortcut shortcut, list listed):
    cdef Py_ssize_t index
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


cdef Cells decode_cells(Shortcut shortcut, Bytes p, Bytes end):
    cdef const Slots* slots = &shortcut.slots
    cdef Py_ssize_t i = -1
    cdef uint64_t* found
    cdef Extent* extents = <Extent*>allocate_behind_bits(slots.count, sizeof(Extent), &found)
    try:
        if not locate(slots, p, end, extents, found):
            return None
        cells = new_cells(shortcut)
        while (i := next_bit(found, i + 1, slots.count)) < slots.count:
            if slots.each[i].steps:
                cells.put(i, step_cells(slots, &slots.each[i], &extents[i]))
            else:
                cells.put(i, cell_of(slots, &slots.each[i], &extents[i]))
        return cells
    finally:
        PyMem_Free(found)
