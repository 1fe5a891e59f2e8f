# The row lengths of a list; see `Outline` in `examples/routes.py`.
#
# Each column has a copy of every level that it lies under. A route keeps one list for a level, in
# the place of its first copy plus the number of slots. In writing, its `count` is the rows' sum.

cdef Py_ssize_t level_among(slot, Py_ssize_t slot_count) except -2:
    return -1 if slot is None else slot_count + slot_among(slot, slot_count)


cdef tuple ends_among(slots, Py_ssize_t slot_count):
    return slot_among(slots[0], slot_count), slot_among(slots[len(slots) - 1], slot_count) + 1


cdef inline int add_row(Cells cells, Py_ssize_t level, Py_ssize_t length) except -1:
    cells.growing(level).append(length)
    cells.each[level].count += length


cdef inline list padded(Cells cells, Py_ssize_t level, Py_ssize_t count):
    """The level, with an empty row for each item that has passed it by."""
    cdef list rows = cells.growing(level)
    while len(rows) < count:
        rows.append(0)
    return rows


cdef inline int64_t length_of(row, int64_t most) except -1:
    cdef int64_t length = 0
    require(as_int64(<PyObject*>row, &length) and 0 <= length <= most)
    return length


@cython.final
cdef class Outline:
    cdef Py_ssize_t start, stop, member, blank, width
    cdef tuple levels, fields
    cdef Outline anchor
    cdef bint is_kept, must_show
    cdef tuple above  # A column's levels, each with whether it is a member's.
    cdef dict columns  # The outermost one has them all, by the slot of their values.
    cdef tuple needed  # And all the fields that are needed.

    def __cinit__(self, plan, Py_ssize_t slot_count, tuple above=(), dict columns=None):
        self.start, self.stop = ends_among(plan.slots, slot_count)
        self.member = level_among(plan.member, slot_count)
        self.levels = tuple([level_among(slot, slot_count) for slot in plan.levels])
        self.blank = -1 if plan.blank is None else range(len(self.levels))[plan.blank]
        self.is_kept, self.must_show, self.width = plan.is_kept, plan.must_show, max(plan.width, 1)
        self.above = above + ((self.member, True),) * (self.member >= 0)
        self.above += tuple([(level, False) for level in self.levels])
        self.columns = {} if columns is None else columns
        self.fields = tuple(
            [Outline(one, slot_count, self.above, self.columns) for one in plan.fields]
        )
        self.needed = sum([(<Outline>one).needed for one in self.fields], ())
        self.needed += ((self.start, self.stop),) * plan.is_needed
        if self.fields:
            self.anchor = [*self.fields][plan.anchor]
        elif self.stop - self.start == 1 + len(self.above):
            self.columns[self.start] = self
        else:
            raise ValueError("a column needs a slot for its values, and one for each level")

    cdef inline bint says_something(self, Cells cells, Py_ssize_t count) except -1:
        cdef Py_ssize_t instances = count if self.member < 0 else cells.count(self.member)
        if self.blank < 0 or not instances:
            return instances > 0
        cdef bint has_none = self.blank > 0 and cells.count(self.levels[0]) < instances
        return has_none or cells.count(self.levels[self.blank]) > 0

    cdef int close(self, Cells cells, Py_ssize_t count, bint must_show) except -1:
        """Give the columns that stay their row lengths, and return whether there are any."""
        cdef Py_ssize_t level
        cdef Outline field
        cdef bint has_written = False
        if self.member >= 0:
            padded(cells, self.member, count)
            count = cells.count(self.member)
        for level in self.levels:
            count, must_show = cells.count(level), True
        if not self.fields:
            cells.growing(self.start)
            for i in range(len(self.above)):
                cells.put(self.start + 1 + i, cells.growing((<tuple>self.above[i])[0]))
            return True
        for field in self.fields:
            if field.is_kept or field.says_something(cells, count):
                has_written |= field.close(cells, count, field.must_show)
        return has_written or (must_show and self.anchor.close(cells, count, True))

    cdef int64_t open(self, Cells cells) except -1:
        """Check the columns that are there, and take their levels. Returns the number of items."""
        cdef Py_ssize_t start, stop, slot = cells.next(self.start, self.stop)
        cdef int64_t count = -1
        cdef Outline column
        for start, stop in self.needed:
            require(cells.next(start, stop) < stop)
        while slot < self.stop:
            column = self.columns.get(slot)
            require(column is not None)
            own = column.open_column(cells)
            require(count < 0 or own == count)
            count, slot = own, cells.next(column.stop, self.stop)
        require(count >= 0)
        return count

    cdef int64_t open_column(self, Cells cells) except -1:
        cdef Py_ssize_t level
        cdef int64_t first = -1, count = -1
        cdef bint is_member
        for i in range(len(self.above)):
            level, is_member = <tuple>self.above[i]
            rows = cells.get(self.start + 1 + i)
            require(type(rows) is list and (i == 0 or len(<list>rows) == count))
            first, count = first if i else len(<list>rows), 0
            for row in <list>rows:
                count += length_of(row, 1 if is_member else INT32_MAX)
            if cells.has(level):
                require(cells.get(level) == rows)
            else:
                cells.put(level, rows)
                cells.owed += count * is_member
        values = cells.get(self.start)
        require(type(values) is list and len(<list>values) % self.width == 0)
        if not self.above:
            return len(<list>values) // self.width
        require(len(<list>values) // self.width == count)
        return first
