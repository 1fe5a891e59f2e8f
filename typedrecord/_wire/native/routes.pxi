# The trips along a route; see `examples/routes.py`.

cdef class Route:
    cdef Shortcut shortcut
    cdef Converter first
    cdef Py_ssize_t extras  # The first slot of extra fields. Those are the last that are given.

    def __cinit__(self, Shortcut shortcut not None, first, Py_ssize_t extras):
        self.shortcut, self.first = shortcut, converter_for(first, shortcut.slots.count)
        self.extras = max(extras, 0)

    def draft(self, record):
        """The record's Cells, which have its payload, or None."""
        cdef list asked = []
        cdef Cells cells = self.gather(record, asked)
        if cells is None:
            return None
        cells.payload = self.shortcut.split_and_encode(cells)
        if cells.payload is None:
            return None
        if not cells.is_doubted:
            for check, value in asked:
                if not check(value):
                    return None
        fold_cells(cells, False)
        return cells

    def matches(self, record, source):
        """Whether a record that was just validated surely has these Cells, or this payload's."""
        cdef Cells cells = self.cells_of(source), own = self.gather(record, None)
        return cells is not None and own is not None and own.equals(cells)

    def decode(self, payload):
        """The payload's Cells, or None."""
        return self.shortcut.decode_and_fold(payload)

    def build(self, source):
        """What pydantic makes the record from, or `MISSING`. It also takes a list of cells."""
        cells = cells_from(self.shortcut, source) if type(source) is list else self.cells_of(source)
        data = DECLINED if cells is None else self.follow(cells, False)
        return self.shortcut.missing if data is DECLINED else data

    def finish(self, source):
        """The record of a payload or of Cells, or None. Only for a route that `can_finish`."""
        cells = self.cells_of(source)
        record = DECLINED if cells is None else self.follow(cells, True)
        return None if record is DECLINED else record

    cdef Cells cells_of(self, source):
        if type(source) is not Cells:
            return self.shortcut.decode_and_fold(source)
        if (<Cells>source).shortcut is not self.shortcut:
            raise ValueError("the cells are of other slots")
        return source

    cdef Cells gather(self, record, list asked):
        cdef Trip trip = Trip.__new__(Trip)
        cdef Cells cells = new_cells(self.shortcut)
        cdef Py_ssize_t slot = self.extras - 1, given = self.shortcut.given
        trip.cells, trip.tests_numbers, trip.asked = cells, asked is not None, asked
        cells.start_counting()
        if not self.first.gather(record, trip):
            return None
        while (slot := cells.next(slot + 1, given)) < given:
            if not cells.count(slot):  # No instance has any.
                cells.drop(slot)
        return cells

    cdef object follow(self, Cells cells, bint finishes):
        cdef Trip trip = Trip.__new__(Trip)
        cdef Py_ssize_t slot = self.extras - 1, given = self.shortcut.given
        trip.cells, trip.finishes = cells, finishes
        trip.tests_numbers = finishes and cells.payload is None  # Gathering has tested them.
        cells.start_counting()
        while (slot := cells.next(slot + 1, given)) < given:
            trip.owed += max(len(cells.get(slot)), 1) if has_kind(cells, slot) else 1
        data = self.first.build(trip)
        return DECLINED if trip.owed else data
