# A user's object to cells and back, along a route; see `_wire/routes.py`.

cdef enum:
    VALUE, ITEMS, CHOICE, FIELDS, DETOUR
cdef enum:
    UNMEASURED, AS_INT, AS_FLOAT, AS_LENGTH
cdef enum:
    CELL, ONLY, NEXT

cdef object DECLINED = object()


@cython.final
cdef class Waypoint:
    """A stop, with its attributes where C can reach them."""

    cdef int kind, measure, place
    cdef int64_t least, most
    cdef double low, high
    cdef Py_ssize_t slot, width
    cdef bint is_cell
    cdef object check, exact, lower, to_wire, load, absent, made, new
    cdef dict table, reverse, blank
    cdef set all_given
    cdef tuple slots, lengths, gaps, names, stops, defaulted, defaults, models
    cdef Waypoint item

    def __cinit__(self, stop, Py_ssize_t slot_count):
        self.kind = ("Value", "Items", "Choice", "Fields", "Detour").index(type(stop).__name__)
        self.check = stop.check
        self.slots, self.lengths = (tuple(getattr(stop, n, ())) for n in ("slots", "lengths"))
        if self.kind in (VALUE, ITEMS):
            self.measure = ("nothing", "int", "float", "length").index(stop.measure)
            if self.measure in (AS_INT, AS_LENGTH):
                self.least, self.most = stop.low, stop.high
            else:
                self.low, self.high = stop.low, stop.high
        if self.kind in (ITEMS, CHOICE):
            self.item = Waypoint(stop.item, slot_count)
        if self.kind == VALUE:
            self.slot, self.place = stop.slot, ("cell", "only", "next").index(stop.place)
            self.exact, self.lower, self.to_wire = stop.exact, stop.lower, stop.to_wire
            self.load = stop.load
            if stop.table is not None:
                self.table = dict(stop.table)
                self.reverse = {wire: value for value, wire in self.table.items()}
        elif self.kind == ITEMS:
            self.exact, self.is_cell = stop.container, stop.is_cell
            self.slot, self.width = stop.counter if self.slots else 0, max(stop.width, 1)
        elif self.kind == CHOICE:
            self.absent, self.gaps = stop.absent, tuple(stop.gaps)
        elif self.kind == FIELDS:
            self.names, self.models = tuple(stop.names), stop.models
            self.stops = tuple([Waypoint(inner, slot_count) for inner in stop.stops])
            self.defaulted = tuple(map(tuple, stop.defaulted))
            self.blank = dict.fromkeys(self.names)  # A copy of it never has to grow.
            self.made, self.defaults = stop.made, tuple(stop.defaults)
            self.all_given = set(self.names)
            self.new = None if self.made is None else self.made.__new__
            each = (self.blank, self.stops, self.defaulted, self.defaults)
            if set(map(len, each)) != {len(self.names)}:
                raise ValueError("each field needs a name, a stop, defaulted slots and a default")
            self.lower, self.load = stop.values_of, stop.as_input
        else:
            self.lower, self.load = stop.write, stop.read
        # Cells are indexed without a check from here on.
        used = [*self.slots, *self.lengths, *[s for some in self.defaulted or () for s in some]]
        if not all([0 <= slot < slot_count for slot in used + [self.slot] * (self.kind <= ITEMS)]):
            raise ValueError("the route names a slot that there is not")


cdef inline int is_within(Waypoint stop, value) except -1:
    cdef int64_t integer = 0
    if stop.measure == UNMEASURED:
        return True
    if stop.measure == AS_INT:
        return as_int64(<PyObject*>value, &integer) and stop.least <= integer <= stop.most
    if stop.measure == AS_LENGTH:
        return stop.least <= len(value) <= stop.most
    return type(value) is float and stop.low <= PyFloat_AS_DOUBLE(<PyObject*>value) <= stop.high


cdef int are_within(Waypoint stop, list values) except -1:
    """`is_within` for each value. Long lists are of integers, which get a loop of their own."""
    cdef Py_ssize_t i, count
    cdef int64_t integer = 0
    cdef PyObject** items
    if stop.measure == AS_INT:
        with cython.critical_section(values):
            items, count = PySequence_Fast_ITEMS(values), len(values)
            for i in range(count):
                prefetch(items[min(i + 24, count - 1)])
                if not (as_int64(items[i], &integer) and stop.least <= integer <= stop.most):
                    return False
    elif stop.measure != UNMEASURED:
        for value in values:
            if not is_within(stop, value):
                return False
    return True


cdef inline int gather_value(Waypoint stop, value, list cells) except -1:
    if type(value) is not stop.exact:
        value = stop.lower(value)
        if not is_within(stop, value):
            return False
        if stop.to_wire is not None:
            value = stop.to_wire(value)
    elif stop.table is not None:
        value = stop.table[value]
    elif not is_within(stop, value):
        return False
    if stop.place == NEXT:
        (<list?>cells[stop.slot]).append(value)
    else:
        cells[stop.slot] = value if stop.place == CELL else [value]
    return True


cdef int gather_items(Waypoint stop, value, list cells) except -1:
    cdef Waypoint item = stop.item
    cdef Py_ssize_t slot
    if type(value) is not stop.exact or not is_within(stop, value):
        return False
    if stop.is_cell:  # Encoding checks the items' types.
        cells[stop.slot] = value
        return are_within(item, <list?>value)
    for slot in stop.slots:
        cells[slot] = []
    for slot in stop.lengths:
        (<list?>cells[slot]).append(len(value))
    for one in value:
        if not gather(item, one, cells):
            return False
    return True


cdef int gather(Waypoint stop, value, list cells) except -1:
    """Put the object's values into `cells`. False declines."""
    cdef Py_ssize_t i, slot
    cdef dict values
    if stop.check is not None and not stop.check(value):
        return False
    if stop.kind == VALUE:
        return gather_value(stop, value, cells)
    if stop.kind == ITEMS:
        return gather_items(stop, value, cells)
    if stop.kind == FIELDS:
        if type(value) in stop.models and not value.__pydantic_extra__:
            values = value.__dict__
        else:
            values = stop.lower(value)
        for i in range(len(stop.stops)):
            if not gather(<Waypoint>stop.stops[i], values[stop.names[i]], cells):
                return False
        return True
    if stop.kind == CHOICE:
        for slot in stop.lengths:
            (<list?>cells[slot]).append(0 if value is stop.absent else 1)
        if value is not stop.absent:
            return gather(stop.item, value, cells)
        found = stop.gaps
    else:
        found = (value,) if stop.lower is None else tuple(stop.lower(value))
    for i in range(min(len(stop.slots), len(found))):
        cells[<Py_ssize_t>stop.slots[i]] = (<tuple>found)[i]
    return len(stop.slots) == len(found)


cdef struct Reading:
    PyObject* missing
    PyObject* no_kind
    Py_ssize_t* taken  # For each slot, how many of its cell's items the list has used.
    bint finishes  # Whether to test the bounds and make the models, and so do pydantic's part.


cdef inline object take_next(list cells, Py_ssize_t slot, Reading* reading):
    cdef list cell = <list?>cells[slot]
    if reading.taken[slot] >= len(cell):
        return DECLINED
    reading.taken[slot] += 1
    return cell[reading.taken[slot] - 1]


cdef inline int64_t take_count(Waypoint stop, list cells, Reading* reading) except? -2:
    """The next row length, on which all of the stop's `lengths` must agree. Negative declines."""
    cdef int64_t count = -1, other = 0
    cdef Py_ssize_t i
    for i in range(len(stop.lengths)):
        length = take_next(cells, stop.lengths[i], reading)
        if not as_int64(<PyObject*>length, &other) or other < 0 or (i and other != count):
            return -1
        count = other
    return count


cdef inline object build_value(Waypoint stop, list cells, Reading* reading):
    if stop.place == NEXT:
        value = take_next(cells, stop.slot, reading)
    else:
        value = cells[stop.slot]
        if <PyObject*>value == reading.missing or <PyObject*>value == reading.no_kind:
            return DECLINED
        if (type(value) is list) != (stop.place == ONLY):
            return DECLINED
        if stop.place == ONLY:
            value = (<list>value)[0] if len(<list>value) == 1 else DECLINED
        elif stop.exact is ndarray and not is_within(stop, value):
            return DECLINED
    if value is DECLINED:
        return value
    if stop.load is not None:
        if stop.reverse is not None:
            return stop.reverse.get(value, DECLINED)
        value = stop.load(value)
    return DECLINED if reading.finishes and not is_within(stop, value) else value


cdef object build_items(Waypoint stop, list cells, Reading* reading):
    cdef Py_ssize_t slot
    cdef int64_t count = stop.least
    for slot in stop.slots:
        if type(cells[slot]) is not list:
            return DECLINED
        reading.taken[slot] = 0
    if stop.is_cell:
        cell = cells[stop.slot]
        if reading.finishes and not (is_within(stop, cell) and are_within(stop.item, <list?>cell)):
            return DECLINED
        return cell
    if stop.slots:
        count = len(<list>cells[stop.slot]) // stop.width
    elif stop.lengths:
        count = take_count(stop, cells, reading)
    if count < 0 or (stop.measure == AS_LENGTH and not stop.least <= count <= stop.most):
        return DECLINED
    cdef list items = []
    while count:  # Each item uses up a value, so a false count soon runs out of them.
        item = build(stop.item, cells, reading)
        if item is DECLINED:
            return DECLINED
        items.append(item)
        count -= 1
    for slot in stop.slots:
        if reading.taken[slot] != len(cells[slot]):
            return DECLINED
    return items if stop.exact is list else tuple(items)


cdef inline bint all_absent(tuple slots, list cells, PyObject* one, PyObject* other) except -1:
    cdef Py_ssize_t slot
    for slot in slots:
        if <PyObject*>cells[slot] != one and <PyObject*>cells[slot] != other:
            return False
    return len(slots) > 0


cdef object build(Waypoint stop, list cells, Reading* reading):
    """The object, or the input that pydantic makes it from. Otherwise DECLINED."""
    cdef int64_t count
    if stop.kind == VALUE:
        return build_value(stop, cells, reading)
    if stop.kind == ITEMS:
        return build_items(stop, cells, reading)
    if stop.kind == DETOUR:
        return stop.load(cells)
    if stop.kind == CHOICE:
        if stop.lengths:
            count = take_count(stop, cells, reading)
        else:
            count = not all_absent(stop.slots, cells, reading.missing, reading.no_kind)
        if count == 1:
            return build(stop.item, cells, reading)
        return stop.absent if count == 0 else DECLINED
    return build_fields(stop, cells, reading)


cdef object build_fields(Waypoint stop, list cells, Reading* reading):
    cdef Py_ssize_t i
    cdef dict values = stop.blank.copy()
    cdef set given = set(stop.all_given) if reading.finishes else None
    for i in range(len(stop.stops)):
        if all_absent(<tuple>stop.defaulted[i], cells, reading.missing, reading.missing):
            value = <object>reading.missing
        elif (<Waypoint>stop.stops[i]).kind == VALUE:  # The usual case, without a call.
            value = build_value(<Waypoint>stop.stops[i], cells, reading)
        else:
            value = build(<Waypoint>stop.stops[i], cells, reading)
        if value is DECLINED:
            return DECLINED
        if <PyObject*>value != reading.missing:
            values[stop.names[i]] = value
        elif reading.finishes:
            values[stop.names[i]] = stop.defaults[i]()
            given.discard(stop.names[i])
        else:
            del values[stop.names[i]]
    if reading.finishes:
        return model_of(stop, values, given)
    return values if stop.load is None else stop.load(values)


cdef object model_of(Waypoint stop, dict values, set given):
    """An instance of a pydantic model, with the attributes that validation would give it."""
    model = stop.new(stop.made)
    PyObject_GenericSetAttr(model, "__dict__", values)
    PyObject_GenericSetAttr(model, "__pydantic_fields_set__", given)
    PyObject_GenericSetAttr(model, "__pydantic_extra__", None)
    PyObject_GenericSetAttr(model, "__pydantic_private__", None)
    return model


cdef class Route:
    cdef Shortcut shortcut
    cdef Waypoint first

    def __cinit__(self, Shortcut shortcut not None, first):
        self.shortcut, self.first = shortcut, Waypoint(first, shortcut.given)

    def encode(self, record):
        """The record's payload, or None."""
        cdef list cells = [self.shortcut.missing] * self.shortcut.slots.count
        if not gather(self.first, record, cells):
            return None
        return self.shortcut.split_and_encode(cells)

    def build(self, list cells not None):
        """What pydantic makes the record from, or `MISSING`."""
        if len(cells) != self.shortcut.given:
            raise ValueError("there must be one cell for each slot")
        data = self.follow(cells, False)
        return self.shortcut.missing if data is DECLINED else data

    def finish(self, payload):
        """The valid record, or None. Only for a route that `can_finish`."""
        cells = self.shortcut.decode_and_fold(payload)
        record = DECLINED if cells is None else self.follow(cells, True)
        return None if record is DECLINED else record

    cdef object follow(self, list cells, bint finishes):
        cdef Slots* slots = &self.shortcut.slots
        cdef Py_ssize_t* taken = <Py_ssize_t*>allocate(slots.count, sizeof(Py_ssize_t))
        cdef Reading reading = Reading(slots.missing, slots.no_kind, taken, finishes)
        try:
            return build(self.first, cells, &reading)
        finally:
            free(taken)
