# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: freethreading_compatible=True, infer_types=True
"""A shortcut past protobuf for frames and Examples in their usual form.

The kernel knows only sections, keys, kinds and counts, and reports no errors. On anything unusual
it declines, by returning None or stopping short, and the Python code takes that record.
Whatever it accepts, protobuf accepts with the same meaning, so even skipped features are checked.

It is safe without the GIL, because a Shortcut never changes once it is made.
"""

import sys

import numpy as np

from typedrecord._wire.examples.slots import Absent, Irregular, SlotColumn
from typedrecord._wire.payloads import Payloads

cimport cython
cimport cpython.datetime as times
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject_GenericGetAttr, PyObject_GenericSetAttr
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, isfinite, nextafterf
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
)
from libc.string cimport memcmp, memcpy, memset

cdef extern from "Python.h":  # Over pointers, or Cython would write to each reference count.
    bint PyFloat_CheckExact(PyObject*)
    bint PyLong_CheckExact(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int*)
    char* contents_of "PyBytes_AS_STRING"(PyObject*) nogil

cdef extern from "bits.h" nogil:
    uint64_t load64(const uint8_t*)
    uint32_t load32(const uint8_t*)
    int lowest_bit(uint64_t)
    void prefetch(const void*)

cdef extern from "fields.h" nogil:
    uint64_t load_short(const uint8_t*, Py_ssize_t)
    int64_t squeeze(uint64_t)
    int64_t next_varint(const uint8_t**)
    uint8_t* prepend_varint(uint8_t*, uint64_t)
    const uint8_t* open_field(const uint8_t**, const uint8_t*, int)
    const uint8_t* open_entry(const uint8_t**, const uint8_t**, const uint8_t*, bint*)
    int kind_of_one_number(const uint8_t*, const uint8_t*)

cdef extern from * nogil:  # A macro, so that it costs only its test.
    "#define require(holds) (likely(holds) ? 0 : decline())"
    int require(bint) except -1

if sys.byteorder != "little":
    raise ImportError("the kernel is for little-endian processors")

ctypedef const uint8_t* Bytes

cdef object MISSING = Absent.MISSING, NO_KIND = Absent.NO_KIND
cdef object empty = np.empty, ndarray = np.ndarray
cdef object INT64 = np.dtype(np.int64), FLOAT32 = np.dtype(np.float32), UINT8 = np.dtype(np.uint8)
cdef object FLOAT64 = np.dtype(np.float64), OBJECT = np.dtype(object)


class Declined(Exception):
    """Raised where a `require` does not hold. Whatever Python called catches it."""


cdef int decline "decline"() except -1 with gil:
    raise Declined


cdef void* data_of(array) except NULL:
    """The memory of a new array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data


cdef void* allocate(list owner, size_t count, size_t size) except NULL:
    """Cleared memory, which lasts as long as `owner` does."""
    memory = bytes((count + 1) * size)
    owner.append(memory)
    return PyBytes_AS_STRING(memory)


cdef Py_ssize_t slot_among(Py_ssize_t slot, Py_ssize_t slot_count) except -1:
    """Slots and cells are indexed without a check, so each index from Python comes through here."""
    if not 0 <= slot < slot_count:
        raise ValueError("there is no such slot")
    return slot


include "frames.pxi"
include "numbers.pxi"
include "features.pxi"
include "columns.pxi"
include "cells.pxi"
include "encode.pxi"
include "outlines.pxi"
include "routes.pxi"


cdef class Shortcut:
    """Encodes and decodes the given slots; see `examples/slots.py`.

    It declines a payload that has one of the `watched` features, each a pair (key, steps). If
    `closed`, it declines every feature that is not a slot's. The slots of the `companions`
    come last, and have columns but no cells.
    """

    cdef Slots slots
    cdef list kept  # What `slots` points into.
    cdef dict companions  # By their owners' slots.
    cdef list expected
    cdef Py_ssize_t given  # The number of cells.

    def __cinit__(self, declared, watched, bint closed, companions=()):
        cdef Py_ssize_t i, count = len(declared)
        # Watched features get slots after the others, only so that `find` declines them.
        places = [(bool(place[1]), place[0].encode()) for place in (*declared, *watched)]
        self.expected = [(i, s.expects) for i, s in enumerate(declared) if s.expects is not None]
        slots, self.kept = &self.slots, [places]
        slots.count, slots.closed = count, closed
        slots.mask = (1 << (8 * len(places)).bit_length()) - 1
        slots.each = <Slot*>allocate(self.kept, len(places), sizeof(Slot))
        slots.table = <int32_t*>allocate(self.kept, slots.mask + 1, sizeof(int32_t))
        slots.order = <int32_t*>allocate(self.kept, count, sizeof(int32_t))
        for i, (steps, key) in enumerate(places):
            add_key(slots, i, key, steps)
        for turn, i in enumerate(sorted(range(count), key=places.__getitem__, reverse=True)):
            slots.order[turn], slots.each[i].turn = i, turn
            slots.sequence |= slots.each[i].steps
            describe(&slots.each[i], declared[i])
        self.companions, self.given = {one.owner: one for one in companions}, count
        for one in companions:
            owner = &slots.each[slot_among(one.owner, count)]
            owner.is_split, owner.partner = True, -1
            if one.index is not None:
                owner.partner = slot_among(one.index, count)
                slots.each[owner.partner].partner = one.owner
                self.given = min(self.given, owner.partner)

    def decode(self, payload):
        """One cell for each slot, or None."""
        cells = decode_payload(self, payload)
        return None if cells is None else cells.listed()

    def encode(self, list cells not None):
        """The canonical payload, or None unless every value has exactly its slot's type."""
        return encode_cells(cells_from(self, cells))

    def decode_columns(self, payloads):
        """One SlotColumn for each slot. It declines payloads by raising Irregular."""
        return decode_columns(&self.slots, payloads.buffer, payloads.starts, payloads.ends)

    def encode_columns(self, columns, Py_ssize_t rows):
        """The Payloads, or None."""
        try:
            return encode_columns(&self.slots, columns, rows)
        except (Declined, UnicodeEncodeError):
            return None
