# Splitting cells and folding them; see `examples/companions.py`. Doubles are done here, since most
# models have a float, and zones by the companion's own methods.

cdef inline bint overflows(double number) noexcept:
    return isfinite(number) and not isfinite(<float>number)


cdef inline bint is_rounded(double number) noexcept:
    return <double><float>number != number == number


cdef inline bint rounds_to(double exact, double stored) noexcept:
    cdef double narrow = <float>exact
    if stored != stored:
        return exact != exact
    return memcmp(&narrow, &stored, 8) == 0 and not overflows(exact)


cdef list split_doubles(feature):
    """A Feature's companion, or None if it needs none. Encoding declines what is not a float."""
    cdef double number
    cdef Py_ssize_t i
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
    cdef Py_ssize_t i
    if type(held) is not list or not <list>held:
        return feature
    cdef bytes data = (<list>held)[0]
    if len(<list>held) > 1:
        return None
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


@cython.final
cdef class Pairing:
    """A `Companion`, with its attributes where C can reach them."""

    cdef Py_ssize_t owner, index
    cdef bint of_doubles, steps
    cdef object companion

    def __cinit__(self, companion, Py_ssize_t slot_count):
        self.companion, self.owner = companion, companion.owner
        self.index = -1 if companion.index is None else companion.index
        self.of_doubles, self.steps = companion.kind == "float", companion.slot.steps
        if not (0 <= self.owner < slot_count and self.index < slot_count):
            raise ValueError("the companion names a slot that there is not")

    cdef int split(self, Cells cells) except -1:
        """Put the companion's cell among `cells`. False declines."""
        cell = cells.get(self.owner)
        if not self.of_doubles:
            if type(cell) is int:
                return True
            cell, held = self.companion.split(cell)
            cells.put(self.owner, cell)
        elif not self.steps:
            held = split_doubles(cell)
        elif type(cell) is list:
            held = [split_doubles(step) or [] for step in <list>cell]
            held = held if any(held) else None
        else:
            return True
        if held is None or held is cells.shortcut.missing:
            return True
        if self.index >= 0:
            cells.put(self.index, held)
        return self.index >= 0

    cdef int fold(self, Cells cells) except -1:
        cdef Py_ssize_t i
        cell, held = cells.get(self.owner), cells.get(self.index)
        if type(held) is not list:
            return 0
        if not self.of_doubles:
            exact = self.companion.fold(cell, held)
        elif not self.steps:
            exact = fold_doubles(cell, held)
        elif type(cell) is list and len(cell) == len(held):
            exact = [fold_doubles((<list>cell)[i], (<list>held)[i]) for i in range(len(held))]
            exact = None if None in exact else exact
        else:
            return 0
        if exact is not None:
            cells.put(self.owner, exact)
        return 0


cdef int split_cells(Cells cells) except -1:
    cdef Py_ssize_t slot = -1, given = cells.shortcut.given
    while (slot := cells.next(slot + 1, given)) < given:
        pairing = cells.shortcut.pairings[slot]
        if pairing is not None and not (<Pairing>pairing).split(cells):
            return False
    return True


cdef int fold_cells(Cells cells, bint doubles_too) except -1:
    """Splitting takes the zones from times, and leaves doubles as they are."""
    cdef Py_ssize_t slot = cells.shortcut.given - 1, count = cells.shortcut.slots.count
    while (slot := cells.next(slot + 1, count)) < count:
        pairing = <Pairing?>cells.shortcut.pairings[slot]
        if doubles_too or not pairing.of_doubles:
            pairing.fold(cells)
    return 0
