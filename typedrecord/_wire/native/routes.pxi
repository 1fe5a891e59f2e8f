# A user's object to cells and back, along a route; see `_wire/examples/routes.py`.

cdef enum:  # As `Converter.kind` numbers them.
    VALUE, ITEMS, MAYBE, FIELDS, IN_PYTHON
cdef enum:
    UNMEASURED, AS_INT, AS_FLOAT, AS_LENGTH
cdef enum:
    CELL, ONLY, NEXT

cdef object DECLINED = object()


@cython.final
cdef class Converter:
    """A `routes.Converter`, with its attributes where C can reach them."""

    cdef int kind, measure, place
    cdef int64_t least, most
    cdef double low, high
    cdef Py_ssize_t slot, width
    cdef bint is_cell
    cdef object check, exact, lower, to_wire, load, absent, made, new
    cdef dict table, reverse, blank
    cdef set all_given
    cdef tuple slots, lengths, gaps, names, parts, defaulted, defaults, models
    cdef Converter item

    def __cinit__(self, plan, Py_ssize_t slot_count):
        self.kind = plan.kind
        self.check = plan.check
        self.slots, self.lengths = (tuple(getattr(plan, n, ())) for n in ("slots", "lengths"))
        if self.kind in (VALUE, ITEMS):
            self.measure = ("nothing", "int", "float", "length").index(plan.measure)
            if self.measure in (AS_INT, AS_LENGTH):
                self.least, self.most = plan.low, plan.high
            else:
                self.low, self.high = plan.low, plan.high
        if self.kind in (ITEMS, MAYBE):
            self.item = Converter(plan.item, slot_count)
        if self.kind == VALUE:
            self.slot, self.place = plan.slot, ("cell", "only", "next").index(plan.place)
            self.exact, self.lower, self.to_wire = plan.exact, plan.lower, plan.to_wire
            self.load = plan.load
            if plan.table is not None:
                self.table = dict(plan.table)
                self.reverse = {wire: value for value, wire in self.table.items()}
        elif self.kind == ITEMS:
            self.exact, self.is_cell = plan.container, plan.is_cell
            self.slot, self.width = plan.counter if self.slots else 0, max(plan.width, 1)
        elif self.kind == MAYBE:
            self.absent, self.gaps = plan.absent, tuple(plan.gaps)
        elif self.kind == FIELDS:
            self.names, self.models = tuple(plan.names), plan.models
            self.parts = tuple([Converter(inner, slot_count) for inner in plan.parts])
            self.defaulted = tuple(map(tuple, plan.defaulted))
            self.blank = dict.fromkeys(self.names)  # A copy of it never has to grow.
            self.made, self.defaults = plan.made, tuple(plan.defaults)
            self.all_given = set(self.names)
            self.new = None if self.made is None else self.made.__new__
            each = (self.blank, self.parts, self.defaulted, self.defaults)
            if set(map(len, each)) != {len(self.names)}:
                raise ValueError("each field needs a name, a converter, defaulted slots and a default")
            self.lower, self.load = plan.values_of, plan.as_input
        else:
            self.lower, self.load = plan.write, plan.read
        # Cells are indexed without a check from here on.
        used = [*self.slots, *self.lengths, *[s for some in self.defaulted or () for s in some]]
        if not all([0 <= slot < slot_count for slot in used + [self.slot] * (self.kind <= ITEMS)]):
            raise ValueError("the route names a slot that there is not")


cdef inline int is_within(Converter part, value) except -1:
    cdef int64_t integer = 0
    if part.measure == UNMEASURED:
        return True
    if part.measure == AS_INT:
        return as_int64(<PyObject*>value, &integer) and part.least <= integer <= part.most
    if part.measure == AS_LENGTH:
        return part.least <= len(value) <= part.most
    return type(value) is float and part.low <= PyFloat_AS_DOUBLE(<PyObject*>value) <= part.high


cdef int are_within(Converter part, list values) except -1:
    """`is_within` for each value. Long lists are of integers, which get a loop of their own."""
    cdef Py_ssize_t i, count
    cdef int64_t integer = 0
    cdef PyObject** items
    if part.measure == AS_INT:
        with cython.critical_section(values):
            items, count = PySequence_Fast_ITEMS(values), len(values)
            for i in range(count):
                prefetch(items[min(i + 24, count - 1)])
                if not (as_int64(items[i], &integer) and part.least <= integer <= part.most):
                    return False
    elif part.measure != UNMEASURED:
        for value in values:
            if not is_within(part, value):
                return False
    return True


cdef inline int gather_value(Converter part, value, list cells) except -1:
    if type(value) is not part.exact:
        value = part.lower(value)
        if not is_within(part, value):
            return False
        if part.to_wire is not None:
            value = part.to_wire(value)
    elif part.table is not None:
        value = part.table[value]
    elif not is_within(part, value):
        return False
    if part.place == NEXT:
        (<list?>cells[part.slot]).append(value)
    else:
        cells[part.slot] = value if part.place == CELL else [value]
    return True


cdef int gather_items(Converter part, value, list cells) except -1:
    cdef Converter item = part.item
    cdef Py_ssize_t slot
    if type(value) is not part.exact or not is_within(part, value):
        return False
    if part.is_cell:  # Encoding checks the items' types.
        cells[part.slot] = value
        return are_within(item, <list?>value)
    for slot in part.slots:
        cells[slot] = []
    for slot in part.lengths:
        (<list?>cells[slot]).append(len(value))
    for one in value:
        if not gather(item, one, cells):
            return False
    return True


cdef int gather(Converter part, value, list cells) except -1:
    """Put the object's values into `cells`. False declines."""
    cdef Py_ssize_t i, slot
    cdef dict values
    if part.check is not None and not part.check(value):
        return False
    if part.kind == VALUE:
        return gather_value(part, value, cells)
    if part.kind == ITEMS:
        return gather_items(part, value, cells)
    if part.kind == FIELDS:
        if type(value) in part.models and not value.__pydantic_extra__:
            values = value.__dict__
        else:
            values = part.lower(value)
        for i in range(len(part.parts)):
            if not gather(<Converter>part.parts[i], values[part.names[i]], cells):
                return False
        return True
    if part.kind == MAYBE:
        for slot in part.lengths:
            (<list?>cells[slot]).append(0 if value is part.absent else 1)
        if value is not part.absent:
            return gather(part.item, value, cells)
        found = part.gaps
    else:
        found = (value,) if part.lower is None else tuple(part.lower(value))
    for i in range(min(len(part.slots), len(found))):
        cells[<Py_ssize_t>part.slots[i]] = (<tuple>found)[i]
    return len(part.slots) == len(found)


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


cdef inline int64_t take_count(Converter part, list cells, Reading* reading) except? -2:
    """The next row length, on which all of the part's `lengths` must agree. Negative declines."""
    cdef int64_t count = -1, other = 0
    cdef Py_ssize_t i
    for i in range(len(part.lengths)):
        length = take_next(cells, part.lengths[i], reading)
        if not as_int64(<PyObject*>length, &other) or other < 0 or (i and other != count):
            return -1
        count = other
    return count


cdef inline object build_value(Converter part, list cells, Reading* reading):
    if part.place == NEXT:
        value = take_next(cells, part.slot, reading)
    else:
        value = cells[part.slot]
        if <PyObject*>value == reading.missing or <PyObject*>value == reading.no_kind:
            return DECLINED
        if (type(value) is list) != (part.place == ONLY):
            return DECLINED
        if part.place == ONLY:
            value = (<list>value)[0] if len(<list>value) == 1 else DECLINED
        elif part.exact is ndarray and not is_within(part, value):
            return DECLINED
    if value is DECLINED:
        return value
    if part.load is not None:
        if part.reverse is not None:
            return part.reverse.get(value, DECLINED)
        value = part.load(value)
    return DECLINED if reading.finishes and not is_within(part, value) else value


cdef object build_items(Converter part, list cells, Reading* reading):
    cdef Py_ssize_t slot
    cdef int64_t count = part.least
    for slot in part.slots:
        if type(cells[slot]) is not list:
            return DECLINED
        reading.taken[slot] = 0
    if part.is_cell:
        cell = cells[part.slot]
        if reading.finishes and not (is_within(part, cell) and are_within(part.item, <list?>cell)):
            return DECLINED
        return cell
    if part.slots:
        count = len(<list>cells[part.slot]) // part.width
    elif part.lengths:
        count = take_count(part, cells, reading)
    if count < 0 or (part.measure == AS_LENGTH and not part.least <= count <= part.most):
        return DECLINED
    cdef list items = []
    while count:  # Each item uses up a value, so a false count soon runs out of them.
        item = build(part.item, cells, reading)
        if item is DECLINED:
            return DECLINED
        items.append(item)
        count -= 1
    for slot in part.slots:
        if reading.taken[slot] != len(cells[slot]):
            return DECLINED
    return items if part.exact is list else tuple(items)


cdef inline bint all_absent(tuple slots, list cells, PyObject* one, PyObject* other) except -1:
    cdef Py_ssize_t slot
    for slot in slots:
        if <PyObject*>cells[slot] != one and <PyObject*>cells[slot] != other:
            return False
    return len(slots) > 0


cdef object build(Converter part, list cells, Reading* reading):
    """The object, or the input that pydantic makes it from. Otherwise DECLINED."""
    cdef int64_t count
    if part.kind == VALUE:
        return build_value(part, cells, reading)
    if part.kind == ITEMS:
        return build_items(part, cells, reading)
    if part.kind == IN_PYTHON:
        return part.load(cells)
    if part.kind == MAYBE:
        if part.lengths:
            count = take_count(part, cells, reading)
        else:
            count = not all_absent(part.slots, cells, reading.missing, reading.no_kind)
        if count == 1:
            return build(part.item, cells, reading)
        return part.absent if count == 0 else DECLINED
    return build_fields(part, cells, reading)


cdef object build_fields(Converter part, list cells, Reading* reading):
    cdef Py_ssize_t i
    cdef dict values = part.blank.copy()
    cdef set given = set(part.all_given) if reading.finishes else None
    for i in range(len(part.parts)):
        if all_absent(<tuple>part.defaulted[i], cells, reading.missing, reading.missing):
            value = <object>reading.missing
        elif (<Converter>part.parts[i]).kind == VALUE:  # The usual case, without a call.
            value = build_value(<Converter>part.parts[i], cells, reading)
        else:
            value = build(<Converter>part.parts[i], cells, reading)
        if value is DECLINED:
            return DECLINED
        if <PyObject*>value != reading.missing:
            values[part.names[i]] = value
        elif reading.finishes:
            values[part.names[i]] = part.defaults[i]()
            given.discard(part.names[i])
        else:
            del values[part.names[i]]
    if reading.finishes:
        return model_of(part, values, given)
    return values if part.load is None else part.load(values)


cdef object model_of(Converter part, dict values, set given):
    """An instance of a pydantic model, with the attributes that validation would give it."""
    model = part.new(part.made)
    PyObject_GenericSetAttr(model, "__dict__", values)
    PyObject_GenericSetAttr(model, "__pydantic_fields_set__", given)
    PyObject_GenericSetAttr(model, "__pydantic_extra__", None)
    PyObject_GenericSetAttr(model, "__pydantic_private__", None)
    return model


cdef class Route:
    cdef Shortcut shortcut
    cdef Converter first

    def __cinit__(self, Shortcut shortcut not None, first):
        self.shortcut, self.first = shortcut, Converter(first, shortcut.given)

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
