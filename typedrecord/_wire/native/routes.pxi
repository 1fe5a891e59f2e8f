# A user's object to cells and back, along a route. Each converter is one of `examples/routes.py`,
# with its attributes where C can reach them.

times.import_datetime()

cdef enum:
    UNMEASURED, AS_INT, AS_FLOAT, AS_LENGTH
cdef enum:
    CELL, ONLY, NEXT

cdef object UTC = times.get_utc(), EPOCH = times.datetime_new(1970, 1, 1, 0, 0, 0, 0, UTC)
cdef int64_t SECOND = 1_000_000, DAY = 86_400 * SECOND


cdef class Route:
    cdef Shortcut shortcut
    cdef Converter first
    cdef Py_ssize_t extras  # The first slot of extra fields. Those are the last that are given.

    def __cinit__(self, Shortcut shortcut not None, first, Py_ssize_t extras):
        self.shortcut, self.first = shortcut, converter_for(first, shortcut.slots.count)
        self.extras = max(extras, 0)

    def draft(self, record):
        """The record's Cells, which have its payload, or None."""
        asked = []
        cells = self.gather(record, asked)
        if cells is None:
            return None
        cells.payload = encode_cells(cells)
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
        return decode_payload(self.shortcut, payload)

    def build(self, source):
        """What pydantic makes the record from, or `MISSING`. It also takes a list of cells."""
        cells = cells_from(self.shortcut, source) if type(source) is list else self.cells_of(source)
        return self.follow(cells, False, MISSING)

    def finish(self, source):
        """The record of a payload or of Cells, or None. Only for a route that `can_finish`."""
        return self.follow(self.cells_of(source), True, None)

    cdef Cells cells_of(self, source):
        if type(source) is not Cells:
            return decode_payload(self.shortcut, source)
        if (<Cells>source).shortcut is not self.shortcut:
            raise ValueError("the cells are of other slots")
        return source

    cdef Cells gather(self, record, list asked):
        cdef Py_ssize_t slot = self.extras - 1, given = self.shortcut.given
        cells = new_cells(self.shortcut)
        cells.start_trip(False, asked is not None)
        cells.asked = asked
        try:
            self.first.gather(record, cells)
        except Declined:
            return None
        while (slot := cells.next(slot + 1, given)) < given:
            if not cells.count(slot):  # No instance has any.
                cells.drop(slot)
        return cells

    cdef object follow(self, Cells cells, bint finishes, if_declined):
        cdef Py_ssize_t slot = self.extras - 1, given = self.shortcut.given
        if cells is None:
            return if_declined
        cells.start_trip(finishes, finishes and cells.payload is None)  # Gathering tests numbers.
        while (slot := cells.next(slot + 1, given)) < given:
            cells.owed += max(len(cells.get(slot)), 1) if cells.has_kind(slot) else 1
        try:
            data = self.first.build(cells)
        except Declined:
            return if_declined
        return if_declined if cells.owed else data


cdef class Converter:
    cdef int gather(self, value, Cells cells) except -1:
        decline()

    cdef object build(self, Cells cells):
        """The object, the input that pydantic makes it from, or MISSING for a field's default."""
        decline()


cdef Converter converter_for(plan, Py_ssize_t slot_count):
    return CONVERTERS[type(plan).__name__](plan, slot_count)


cdef class Bounded(Converter):
    cdef int measure
    cdef int64_t least, most
    cdef double low, high

    def __cinit__(self, plan, slot_count):
        self.measure = ("nothing", "int", "float", "length").index(plan.measure)
        if self.measure in (AS_INT, AS_LENGTH):
            self.least, self.most = plan.low, plan.high
        else:
            self.low, self.high = plan.low, plan.high

    @cython.final
    cdef inline int test(self, value, Cells cells) except -1:
        cdef int64_t integer = 0
        if self.measure == AS_LENGTH:  # Always, since it may be a shape.
            require(self.least <= len(value) <= self.most)
        elif self.measure == AS_INT and cells.tests_numbers:
            require(as_int64(<PyObject*>value, &integer) and self.least <= integer <= self.most)
        elif self.measure == AS_FLOAT and cells.tests_numbers:
            require(type(value) is float)
            require(self.low <= PyFloat_AS_DOUBLE(<PyObject*>value) <= self.high)

    @cython.final
    cdef int test_each(self, list values, Cells cells) except -1:
        if self.measure == AS_INT and cells.tests_numbers:  # Long lists are of integers.
            require(take_integers(values, len(values), NULL, self.least, self.most))
        elif self.measure != UNMEASURED and cells.tests_numbers:
            for value in values:
                self.test(value, cells)


@cython.final
cdef class Value(Bounded):
    cdef Py_ssize_t slot
    cdef int place
    cdef bint counts_time
    cdef object exact, lower, to_wire, load, dump_json
    cdef dict table, reverse

    def __cinit__(self, plan, slot_count):
        self.slot = slot_among(plan.slot, slot_count)
        self.place, self.counts_time = ("cell", "only", "next").index(plan.place), plan.counts_time
        self.exact, self.lower, self.to_wire = plan.exact, plan.lower, plan.to_wire
        self.load, self.dump_json = plan.load, plan.dump_json
        if plan.table is not None:
            self.table = dict(plan.table)
            self.reverse = {wire: value for value, wire in self.table.items()}

    cdef int gather(self, value, Cells cells) except -1:
        if type(value) is self.exact:
            if self.table is not None:
                value = self.table[value]
            elif self.measure != UNMEASURED:
                self.test(value, cells)
        elif self.counts_time and is_in_utc(value):
            value = microseconds_in(value - EPOCH)
        elif self.dump_json is not None and is_plain_json(value, 64):
            value = (<bytes?>self.dump_json(value)).decode()
        else:
            value = self.lower(value)
            self.test(value, cells)
            if self.to_wire is not None:
                value = self.to_wire(value)
        if self.place == NEXT:
            cells.growing(self.slot).append(value)
        else:
            cells.put(self.slot, value if self.place == CELL else [value])

    cdef object build(self, Cells cells):
        cdef int64_t count = 0
        if self.place == NEXT:
            value = cells.take(self.slot)
        else:
            require(cells.has_kind(self.slot))
            value = <object>cells.each[self.slot].cell
            require((type(value) is list) == (self.place == ONLY))
            if self.place == ONLY:
                require(len(<list>value) == 1)
                value = (<list>value)[0]
            elif cells.payload is not None:
                value = copied(value)
        if self.reverse is not None:
            require(value in self.reverse)
            return self.reverse[value]
        if self.counts_time and as_int64(<PyObject*>value, &count) and 0 <= count < 2**57:
            return EPOCH + times.timedelta_new(count // DAY, count % DAY // SECOND, count % SECOND)
        if self.load is not None:
            value = self.load(value)
        if self.measure != UNMEASURED:
            self.test(value, cells)
        return value


cdef bint is_plain_json(value, int depth) except -1:
    """Whether it is sure to read back from JSON as it is, so that nobody need try."""
    cdef int64_t integer
    if type(value) is dict and depth:
        for key, item in (<dict>value).items():
            if type(key) is not str or not is_plain_json(item, depth - 1):
                return False
        return True
    if type(value) is list and depth:
        for item in <list>value:
            if not is_plain_json(item, depth - 1):
                return False
        return True
    if type(value) is float:
        return isfinite(value)
    return value is None or type(value) in (str, bool) or as_int64(<PyObject*>value, &integer)


cdef inline bint is_in_utc(value) noexcept:
    return type(value) is times.datetime and times.datetime_tzinfo(value) is UTC


cdef inline int64_t microseconds_in(delta) noexcept:
    cdef int64_t seconds = <int64_t>86_400 * times.timedelta_days(delta)
    return (seconds + times.timedelta_seconds(delta)) * SECOND + times.timedelta_microseconds(delta)


@cython.final
cdef class Items(Bounded):
    cdef object container
    cdef Converter item
    cdef Value as_cell
    cdef bint are_steps
    cdef Py_ssize_t level
    cdef Outline outline

    def __cinit__(self, plan, slot_count):
        self.container, self.item = plan.container, converter_for(plan.item, slot_count)
        self.as_cell, self.are_steps = self.item if plan.is_cell else None, plan.are_steps
        self.level = level_among(plan.level, slot_count)
        self.outline = plan.outline and Outline(plan.outline, slot_count)

    cdef int gather(self, value, Cells cells) except -1:
        cdef Py_ssize_t count = 0
        require(type(value) is self.container)
        self.test(value, cells)
        if self.as_cell is not None:  # Encoding checks the items' types.
            cells.put(self.as_cell.slot, value)
            return self.as_cell.test_each(<list?>value, cells)
        for one in (<dict>value).items() if type(value) is dict else value:
            self.item.gather(one, cells)
            count += 1
        if count > 1 and type(self.item) is Entry:  # Two keys may be the same when stored.
            keys = cells.growing((<Entry>self.item).slot)
            require(len(set(keys[len(keys) - count :])) == count)
        if self.level >= 0:
            add_row(cells, self.level, count)
        if self.outline is not None:
            self.outline.close(cells, count, True)

    cdef object build(self, Cells cells):
        cdef int64_t count = self.least
        if self.as_cell is not None:
            cell = cells.get(self.as_cell.slot)
            require(type(cell) is list)
            self.test(cell, cells)
            if self.are_steps:  # A step may have no value, or several.
                for step in <list>cell:
                    require(type(step) is self.as_cell.exact)
            self.as_cell.test_each(<list>cell, cells)
            return cell if cells.payload is None else list(<list>cell)
        if self.outline is not None:
            count = self.outline.open(cells)
        elif self.level >= 0:
            count = length_of(cells.take(self.level), INT64_MAX)
        require(self.measure != AS_LENGTH or self.least <= count <= self.most)
        items = [self.item.build(cells) for _ in range(count)]
        if self.container is list:
            return items
        held = self.container(items)
        require(len(held) == count)  # A dict's key may be repeated.
        return held


@cython.final
cdef class Entry(Converter):
    cdef Converter key, value
    cdef Py_ssize_t slot

    def __cinit__(self, plan, slot_count):
        self.key = converter_for(plan.key, slot_count)
        self.value = converter_for(plan.value, slot_count)
        self.slot = slot_among(plan.slot, slot_count)

    cdef int gather(self, pair, Cells cells) except -1:
        key, value = pair
        self.key.gather(key, cells)
        self.value.gather(value, cells)

    cdef object build(self, Cells cells):
        return self.key.build(cells), self.value.build(cells)


@cython.final
cdef class ValueOrAbsent(Converter):
    cdef object absent, read_as
    cdef Converter item
    cdef Py_ssize_t start, stop, level, witness
    cdef tuple marked

    def __cinit__(self, plan, slot_count):
        self.absent, self.read_as = plan.absent, plan.read_as
        self.item = converter_for(plan.item, slot_count)
        self.start, self.stop = ends_among(plan.slots, slot_count)
        self.level = level_among(plan.level, slot_count)
        self.witness = -1 if plan.witness is None else slot_among(plan.witness, slot_count)
        self.marked = tuple([slot_among(slot, slot_count) for slot in plan.marked])

    cdef int gather(self, value, Cells cells) except -1:
        if self.level >= 0:
            add_row(cells, self.level, value is not self.absent)
        if value is self.absent:
            for slot in self.marked:
                cells.put(slot, NO_KIND)
            return 0
        if self.witness >= 0:
            cells.put(self.witness, [1])
        self.item.gather(value, cells)

    cdef object build(self, Cells cells):
        slot = cells.next(self.start, self.stop)
        while self.level < 0 and slot < self.stop and not cells.has_kind(slot):
            slot = cells.next(slot + 1, self.stop)
        if slot == self.stop or (self.level >= 0 and length_of(cells.take(self.level), 1) == 0):
            return self.read_as
        require(self.witness < 0 or cells.get(self.witness) == [1])
        return self.item.build(cells)


@cython.final
cdef class Field:
    cdef object name, make_default
    cdef Converter value
    cdef Py_ssize_t start, stop, level
    cdef bint is_defaulted, is_written

    def __cinit__(self, plan, slot_count):
        self.name, self.value = plan.name, converter_for(plan.value, slot_count)
        self.start, self.stop = ends_among(plan.slots, slot_count)
        self.level = level_among(plan.level, slot_count)
        self.is_defaulted, self.is_written = plan.is_defaulted, plan.is_written
        self.make_default = plan.make_default

    cdef inline object build(self, Cells cells, Py_ssize_t row):
        if self.level < 0 and not self.is_defaulted:
            return self.value.build(cells)
        if cells.next(self.start, self.stop) == self.stop:
            if self.is_defaulted:
                return MISSING
            require(type(self.value) is ValueOrAbsent)
        elif self.level >= 0:
            rows = cells.growing(self.level)
            require(row < len(rows) and rows[row] == 1)
            cells.owed -= 1
        return self.value.build(cells)


cdef inline object value_named(dict values, name, Py_ssize_t* place):
    """An instance usually has its values in its class's order, and then nothing need be hashed."""
    cdef PyObject* key
    cdef PyObject* value
    with cython.critical_section(values):
        if PyDict_Next(values, place, &key, &value) and key == <PyObject*>name:
            return <object>value
    return values[name]


@cython.final
cdef class Fields(Converter):
    cdef tuple fields, models
    cdef object values_of, as_input, made, new, extras
    cdef dict blank  # A copy of it never has to grow.
    cdef set all_given
    cdef Py_ssize_t extras_slot
    cdef bint keeps_extras, is_doubted

    def __cinit__(self, plan, slot_count):
        self.fields = tuple([Field(one, slot_count) for one in plan.fields])
        self.blank = dict.fromkeys([one.name for one in plan.fields])
        self.all_given, self.models, self.is_doubted = set(self.blank), plan.models, plan.is_doubted
        self.values_of, self.as_input = plan.values_of, plan.as_input
        self.made, self.new = plan.made, plan.made and plan.made.__new__
        self.extras, self.keeps_extras = plan.extras, plan.extras.load is not None
        slot = plan.extras.slot
        self.extras_slot = -1 if slot is None else slot_among(slot, slot_count)

    cdef int gather(self, value, Cells cells) except -1:
        return self.gather_row(value, cells, 0)

    cdef int gather_row(self, value, Cells cells, Py_ssize_t row) except -1:
        """`row` is the instance's place among all those of its union."""
        cdef Py_ssize_t place = 0
        cdef dict values
        if type(value) in self.models:
            values = PyObject_GenericGetAttr(value, "__dict__")
            extras = PyObject_GenericGetAttr(value, "__pydantic_extra__")
        else:
            values, extras = self.values_of(value), self.extras.of and self.extras.of(value)
        cells.is_doubted |= self.is_doubted
        for one in self.fields:
            field = <Field>one
            if not field.is_written:
                place += 1
                continue
            field.value.gather(value_named(values, field.name, &place), cells)
            if field.level >= 0:
                padded(cells, field.level, row)
                add_row(cells, field.level, 1)
        require(not extras or (self.extras_slot >= 0 and self.keeps_extras))
        if self.extras_slot >= 0:
            text = self.extras.store(extras) if extras else "{}"
            cells.growing(self.extras_slot).append(text)
            cells.each[self.extras_slot].count += bool(extras)

    cdef object build(self, Cells cells):
        return self.build_row(cells, 0)

    cdef object build_row(self, Cells cells, Py_ssize_t row):
        cdef dict values = self.blank.copy(), extras = None
        cdef set given = set(self.all_given) if cells.finishes else None
        for one in self.fields:
            field = <Field>one
            value = field.build(cells, row)
            if value is not MISSING:
                values[field.name] = value
            elif not cells.finishes:
                del values[field.name]
            else:
                require(field.make_default is not None)
                values[field.name] = field.make_default()
                given.discard(field.name)
        if self.extras_slot >= 0 and cells.has(self.extras_slot):
            text = cells.take(self.extras_slot)
            require(type(text) is str and (text == "{}" or self.keeps_extras))
            extras = None if text == "{}" else self.extras.load(text)
            cells.owed -= 1
        if not cells.finishes:
            if extras:
                return self.extras.as_input(values, extras)
            return values if self.as_input is None else self.as_input(values)
        if extras:
            given.update(extras)
        elif self.keeps_extras:
            extras = {}
        # These are the attributes that validation would give it.
        model = self.new(self.made)
        PyObject_GenericSetAttr(model, "__dict__", values)
        PyObject_GenericSetAttr(model, "__pydantic_fields_set__", given)
        PyObject_GenericSetAttr(model, "__pydantic_extra__", extras)
        PyObject_GenericSetAttr(model, "__pydantic_private__", None)
        return model


@cython.final
cdef class OneOf(Converter):
    cdef Py_ssize_t slot
    cdef bint in_list
    cdef dict by_tag, by_key
    cdef object key_of

    def __cinit__(self, plan, slot_count):
        self.slot, self.in_list = slot_among(plan.slot, slot_count), plan.in_list
        self.by_tag, self.by_key, self.key_of = {}, {}, plan.key_of
        for member in plan.members:
            fields = Fields(member.fields, slot_count)
            self.by_tag.update(dict.fromkeys(member.tags, fields))
            self.by_key.update(dict.fromkeys(member.keys, fields))

    cdef int gather(self, value, Cells cells) except -1:
        cdef Fields member = self.by_key.get(type(value)) or self.by_key[self.key_of(value)]
        cdef Py_ssize_t row = len(cells.growing(self.slot)) if self.in_list else 0
        return member.gather_row(value, cells, row)

    cdef object build(self, Cells cells):
        cdef Py_ssize_t row = cells.count(self.slot)
        tag = cells.get(self.slot)
        if type(tag) is list:
            tag = (<list>tag)[row] if row < len(<list>tag) else None
        cdef Fields member = self.by_tag.get(tag)
        require(member is not None)
        return member.build_row(cells, row)


@cython.final
cdef class Asking(Converter):
    cdef Converter item
    cdef object check

    def __cinit__(self, plan, slot_count):
        self.item, self.check = converter_for(plan.item, slot_count), plan.check

    cdef int gather(self, value, Cells cells) except -1:
        asked = cells.asked
        if self.check is None:
            cells.is_doubted = True
        elif asked is not None:
            asked.append((self.check, value))
        cells.asked = None  # The check covers the parts inside.
        self.item.gather(value, cells)
        cells.asked = asked

    cdef object build(self, Cells cells):
        return self.item.build(cells)


@cython.final
cdef class InPython(Converter):
    cdef Py_ssize_t start, stop
    cdef object write, read

    def __cinit__(self, plan, slot_count):
        self.start, self.stop = ends_among(plan.slots, slot_count)
        self.write, self.read = plan.write, plan.read

    cdef int gather(self, value, Cells cells) except -1:
        cdef tuple found = (value,) if self.write is None else tuple(self.write(value))
        require(len(found) == self.stop - self.start)
        for i in range(len(found)):
            cells.put(self.start + i, found[i])

    cdef object build(self, Cells cells):
        if cells.for_python is None:
            cells.for_python = cells.listed()
        return self.read(cells.for_python)


cdef dict CONVERTERS = {
    kind.__name__: kind
    for kind in (Value, Items, Entry, ValueOrAbsent, Fields, OneOf, Asking, InPython)
}
