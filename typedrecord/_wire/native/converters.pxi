# A user's object to cells and back. Each class is one of `examples/routes.py`, with its attributes
# where C can reach them. `gather` returns False to decline, and `build` returns DECLINED.

cimport cpython.datetime as times
from cpython.dict cimport PyDict_Next

times.import_datetime()

cdef enum:
    UNMEASURED, AS_INT, AS_FLOAT, AS_LENGTH
cdef enum:
    CELL, ONLY, NEXT

cdef object DECLINED = object()
cdef object UTC = times.get_utc(), EPOCH = times.datetime_new(1970, 1, 1, 0, 0, 0, 0, UTC)
cdef int64_t SECOND = 1_000_000, DAY = 86_400 * SECOND


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Trip:
    """One pass along a route."""

    cdef Cells cells
    cdef bint tests_numbers, finishes
    cdef list asked  # Pairs of a test and a value, which wait until nothing else is doubted.
    cdef list listed  # The cells as Python takes them, once it has asked.
    cdef Py_ssize_t owed  # The members' fields and the extra fields that no item has taken yet.

    cdef inline object take(self, Py_ssize_t index):
        """The next item of a cell."""
        cell = self.cells.get(index)
        if type(cell) is not list or self.cells.each[index].count >= len(<list>cell):
            return DECLINED
        self.cells.each[index].count += 1
        return (<list>cell)[self.cells.each[index].count - 1]


cdef class Converter:
    cdef int gather(self, value, Trip trip) except -1:
        return False

    cdef object build(self, Trip trip):
        """The object, the input that pydantic makes it from, or MISSING for a field's default."""
        return DECLINED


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
    cdef inline int takes(self, value, Trip trip) except -1:
        cdef int64_t integer = 0
        if self.measure == AS_LENGTH:  # Always, since it may be a shape.
            return self.least <= len(value) <= self.most
        if self.measure == UNMEASURED or not trip.tests_numbers:
            return True
        if self.measure == AS_INT:
            return as_int64(<PyObject*>value, &integer) and self.least <= integer <= self.most
        return type(value) is float and self.low <= PyFloat_AS_DOUBLE(<PyObject*>value) <= self.high

    @cython.final
    cdef int takes_all(self, list values, Trip trip) except -1:
        """`takes` for each value. Long lists are of integers, which get a loop of their own."""
        cdef Py_ssize_t i, count
        cdef int64_t integer = 0
        cdef PyObject** items
        if self.measure == UNMEASURED or not trip.tests_numbers:
            return True
        if self.measure != AS_INT:
            for value in values:
                if not self.takes(value, trip):
                    return False
            return True
        with cython.critical_section(values):
            items, count = PySequence_Fast_ITEMS(values), len(values)
            for i in range(count):
                prefetch(items[min(i + 24, count - 1)])
                if not (as_int64(items[i], &integer) and self.least <= integer <= self.most):
                    return False
        return True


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

    cdef int gather(self, value, Trip trip) except -1:
        if type(value) is self.exact:
            if self.table is not None:
                value = self.table[value]
            elif self.measure != UNMEASURED and not self.takes(value, trip):
                return False
        elif self.counts_time and is_in_utc(value):
            value = microseconds_in(value - EPOCH)
        elif self.dump_json is not None and is_plain_json(value, 64):
            value = (<bytes?>self.dump_json(value)).decode()
        else:
            value = self.lower(value)
            if not self.takes(value, trip):
                return False
            if self.to_wire is not None:
                value = self.to_wire(value)
        if self.place == NEXT:
            trip.cells.growing(self.slot).append(value)
        else:
            trip.cells.put(self.slot, value if self.place == CELL else [value])
        return True

    cdef object build(self, Trip trip):
        cdef int64_t count = 0
        if self.place == NEXT:
            value = trip.take(self.slot)
        else:
            if not has_kind(trip.cells, self.slot):
                return DECLINED
            value = <object>trip.cells.each[self.slot].cell
            if (type(value) is list) != (self.place == ONLY):
                return DECLINED
            if self.place == ONLY:
                value = (<list>value)[0] if len(<list>value) == 1 else DECLINED
            elif trip.cells.payload is not None:
                value = copied(value)
        if value is DECLINED:
            return value
        if self.reverse is not None:
            return self.reverse.get(value, DECLINED)
        if self.counts_time and as_int64(<PyObject*>value, &count) and 0 <= count < 2**57:
            return EPOCH + times.timedelta_new(count // DAY, count % DAY // SECOND, count % SECOND)
        if self.load is not None:
            value = self.load(value)
        return value if self.measure == UNMEASURED or self.takes(value, trip) else DECLINED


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


cdef inline bint has_kind(Cells cells, Py_ssize_t slot) noexcept:
    return cells.has(slot) and cells.each[slot].cell != cells.shortcut.slots.no_kind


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

    cdef int gather(self, value, Trip trip) except -1:
        cdef Py_ssize_t count = 0
        if type(value) is not self.container or not self.takes(value, trip):
            return False
        if self.as_cell is not None:  # Encoding checks the items' types.
            trip.cells.put(self.as_cell.slot, value)
            return self.as_cell.takes_all(<list?>value, trip)
        for one in (<dict>value).items() if type(value) is dict else value:
            if not self.item.gather(one, trip):
                return False
            count += 1
        if count > 1 and type(self.item) is Entry and (<Entry>self.item).repeats(trip, count):
            return False
        if self.level >= 0:
            add_row(trip.cells, self.level, count)
        if self.outline is not None:
            self.outline.close(trip.cells, count, True)
        return True

    cdef object build(self, Trip trip):
        cdef int64_t count = self.least
        if self.as_cell is not None:
            cell = trip.cells.get(self.as_cell.slot)
            if not (type(cell) is list and self.takes(cell, trip)):
                return DECLINED
            if self.are_steps:  # A step may have no value, or several.
                for step in <list>cell:
                    if type(step) is not self.as_cell.exact:
                        return DECLINED
            if not self.as_cell.takes_all(<list>cell, trip):
                return DECLINED
            return cell if trip.cells.payload is None else list(<list>cell)
        if self.outline is not None:
            count = self.outline.open(trip)
        elif self.level >= 0:
            count = take_row(trip, self.level)
        if count < 0 or (self.measure == AS_LENGTH and not self.least <= count <= self.most):
            return DECLINED
        cdef list items = []
        while len(items) < count:
            item = self.item.build(trip)
            if item is DECLINED:
                return DECLINED
            items.append(item)
        if self.container is list:
            return items
        held = self.container(items)
        return held if len(held) == count else DECLINED  # A dict's key may be repeated.


@cython.final
cdef class Entry(Converter):
    cdef Converter key, value
    cdef Py_ssize_t slot

    def __cinit__(self, plan, slot_count):
        self.key = converter_for(plan.key, slot_count)
        self.value = converter_for(plan.value, slot_count)
        self.slot = slot_among(plan.slot, slot_count)

    cdef int gather(self, pair, Trip trip) except -1:
        key, value = pair
        return self.key.gather(key, trip) and self.value.gather(value, trip)

    cdef int repeats(self, Trip trip, Py_ssize_t count) except -1:
        """Whether two of the last keys are the same when stored."""
        cdef list keys = trip.cells.growing(self.slot)
        return len(set(keys[len(keys) - count :])) != count

    cdef object build(self, Trip trip):
        key = self.key.build(trip)
        value = DECLINED if key is DECLINED else self.value.build(trip)
        return DECLINED if value is DECLINED else (key, value)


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

    cdef int gather(self, value, Trip trip) except -1:
        if self.level >= 0:
            add_row(trip.cells, self.level, value is not self.absent)
        if value is self.absent:
            for slot in self.marked:
                trip.cells.put(slot, trip.cells.shortcut.no_kind)
            return True
        if self.witness >= 0:
            trip.cells.put(self.witness, [1])
        return self.item.gather(value, trip)

    cdef object build(self, Trip trip):
        cdef Cells cells = trip.cells
        cdef Py_ssize_t slot = cells.next(self.start, self.stop)
        cdef int64_t count
        if self.level >= 0:
            count = take_row(trip, self.level) if slot < self.stop else 0
        else:
            while slot < self.stop and not has_kind(cells, slot):
                slot = cells.next(slot + 1, self.stop)
            count = slot < self.stop
        if count == 0:
            return self.read_as
        if count != 1 or (self.witness >= 0 and cells.get(self.witness) != [1]):
            return DECLINED
        return self.item.build(trip)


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

    cdef inline object build(self, Trip trip, Py_ssize_t row):
        cdef Cells cells = trip.cells
        if self.level < 0 and not self.is_defaulted:
            return self.value.build(trip)
        if cells.next(self.start, self.stop) == self.stop:
            if self.is_defaulted:
                return cells.shortcut.missing
            return self.value.build(trip) if type(self.value) is ValueOrAbsent else DECLINED
        if self.level >= 0:
            rows = cells.growing(self.level)
            if row >= len(rows) or rows[row] != 1:
                return DECLINED
            trip.owed -= 1
        return self.value.build(trip)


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

    cdef int gather(self, value, Trip trip) except -1:
        return self.gather_row(value, trip, 0)

    cdef int gather_row(self, value, Trip trip, Py_ssize_t row) except -1:
        """`row` is the instance's place among all those of its union."""
        cdef Py_ssize_t place = 0
        cdef dict values
        cdef Field field
        if type(value) in self.models:
            values = PyObject_GenericGetAttr(value, "__dict__")
            extras = PyObject_GenericGetAttr(value, "__pydantic_extra__")
        else:
            values, extras = self.values_of(value), self.extras.of and self.extras.of(value)
        trip.cells.is_doubted |= self.is_doubted
        for one in self.fields:
            field = <Field>one
            if not field.is_written:
                place += 1
            elif not field.value.gather(value_named(values, field.name, &place), trip):
                return False
            elif field.level >= 0:
                padded(trip.cells, field.level, row)
                add_row(trip.cells, field.level, 1)
        if extras and (self.extras_slot < 0 or not self.keeps_extras):
            return False
        if self.extras_slot >= 0:
            text = self.extras.store(extras) if extras else "{}"
            trip.cells.growing(self.extras_slot).append(text)
            trip.cells.each[self.extras_slot].count += bool(extras)
        return True

    cdef object build(self, Trip trip):
        return self.build_row(trip, 0)

    cdef object build_row(self, Trip trip, Py_ssize_t row):
        cdef dict values = self.blank.copy(), extras = None
        cdef set given = set(self.all_given) if trip.finishes else None
        cdef Field field
        for one in self.fields:
            field = <Field>one
            value = field.build(trip, row)
            if value is DECLINED:
                return DECLINED
            if <PyObject*>value != trip.cells.shortcut.slots.missing:
                values[field.name] = value
            elif not trip.finishes:
                del values[field.name]
            elif field.make_default is None:
                return DECLINED
            else:
                values[field.name] = field.make_default()
                given.discard(field.name)
        if self.extras_slot >= 0 and trip.cells.has(self.extras_slot):
            text = trip.take(self.extras_slot)
            if type(text) is not str or not (text == "{}" or self.keeps_extras):
                return DECLINED
            extras = None if text == "{}" else self.extras.load(text)
            trip.owed -= 1
        if not trip.finishes:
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

    cdef int gather(self, value, Trip trip) except -1:
        cdef Fields member = self.by_key.get(type(value)) or self.by_key[self.key_of(value)]
        cdef Py_ssize_t row = len(trip.cells.growing(self.slot)) if self.in_list else 0
        return member.gather_row(value, trip, row)

    cdef object build(self, Trip trip):
        cdef Py_ssize_t row = trip.cells.count(self.slot)
        tag = trip.cells.get(self.slot)
        if type(tag) is list:
            tag = (<list>tag)[row] if row < len(<list>tag) else None
        cdef Fields member = self.by_tag.get(tag)
        return DECLINED if member is None else member.build_row(trip, row)


@cython.final
cdef class Asking(Converter):
    cdef Converter item
    cdef object check

    def __cinit__(self, plan, slot_count):
        self.item, self.check = converter_for(plan.item, slot_count), plan.check

    cdef int gather(self, value, Trip trip) except -1:
        asked = trip.asked
        if self.check is None:
            trip.cells.is_doubted = True
        elif asked is not None:
            asked.append((self.check, value))
        trip.asked = None  # The check covers the parts inside.
        cdef bint is_gathered = self.item.gather(value, trip)
        trip.asked = asked
        return is_gathered

    cdef object build(self, Trip trip):
        return self.item.build(trip)


@cython.final
cdef class InPython(Converter):
    cdef Py_ssize_t start, stop
    cdef object write, read

    def __cinit__(self, plan, slot_count):
        self.start, self.stop = ends_among(plan.slots, slot_count)
        self.write, self.read = plan.write, plan.read

    cdef int gather(self, value, Trip trip) except -1:
        cdef Py_ssize_t i
        cdef tuple found = (value,) if self.write is None else tuple(self.write(value))
        if len(found) != self.stop - self.start:
            return False
        for i in range(len(found)):
            trip.cells.put(self.start + i, found[i])
        return True

    cdef object build(self, Trip trip):
        if trip.listed is None:
            trip.listed = trip.cells.listed()
        return self.read(trip.listed)


cdef dict CONVERTERS = {
    kind.__name__: kind
    for kind in (Value, Items, Entry, ValueOrAbsent, Fields, OneOf, Asking, InPython)
}
