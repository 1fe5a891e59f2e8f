# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: freethreading_compatible=True
"""A shortcut past protobuf for frames and Examples in their usual form.

The kernel knows only sections, keys, kinds and counts, and reports no errors. On anything unusual
it declines, by returning None or stopping short, and the Python code takes that record.
Whatever it accepts, protobuf accepts with the same meaning, so even skipped features are checked.

It is safe without the GIL, because a Shortcut never changes once it is made.
"""

import sys

import numpy as np

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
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
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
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
    int kind_of_one_number(const uint8_t*, const uint8_t*)

if sys.byteorder != "little":
    raise ImportError("the kernel is for little-endian processors")

ctypedef const uint8_t* Bytes

cdef object empty = np.empty, ndarray = np.ndarray
cdef object INT64 = np.dtype(np.int64), FLOAT32 = np.dtype(np.float32), UINT8 = np.dtype(np.uint8)
cdef object FLOAT64 = np.dtype(np.float64), OBJECT = np.dtype(object)


cdef void* data_of(array) except NULL:
    """The memory of a new array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data


cdef void* allocate(size_t count, size_t size) except NULL nogil:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        with gil:
            raise MemoryError
    return memory


cdef inline void set_item(list items, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyList_SET_ITEM(items, index, item)


include "frames.pxi"
include "vectors.pxi"
include "locate.pxi"
include "values.pxi"
include "expecting.pxi"
include "columns.pxi"
include "output.pxi"
include "cells.pxi"
include "companions.pxi"
include "encode.pxi"
include "encode_columns.pxi"
include "lists.pxi"
include "outlines.pxi"
include "converters.pxi"
include "routes.pxi"


cdef class Shortcut:
    """Encodes and decodes the given slots; see `examples/slots.py`.

    It declines a payload that has one of the `watched` features, each a pair (key, steps). If
    `closed`, it declines every feature that is not a slot's. The slots of the `companions`
    come last, and have columns but no cells.
    """

    cdef Slots slots
    cdef object keys, missing, no_kind
    cdef list pairings  # For each slot, the Pairing that it is in, or None.
    cdef tuple expected
    cdef Py_ssize_t given  # The number of cells.

    def __cinit__(self, declared, watched, bint closed, missing, no_kind, companions=()):
        cdef Slots* slots = &self.slots
        cdef Py_ssize_t i
        cdef uint64_t place
        # Watched features get slots after the others, only so that `locate` declines them.
        features = [*[(slot.key, slot.steps) for slot in declared], *watched]
        self.keys = [key.encode() for key, _ in features]
        self.missing, self.no_kind = missing, no_kind
        self.pairings = [None] * len(declared)
        for one in companions:
            pairing = Pairing(one, len(declared))
            self.pairings[one.owner] = pairing
            self.pairings[one.owner if one.index is None else one.index] = pairing
        self.expected = tuple(
            [(i, slot.expects) for i, slot in enumerate(declared) if slot.expects is not None]
        )
        self.given = len(declared) - sum([one.index is not None for one in companions])
        slots.missing, slots.no_kind = <PyObject*>missing, <PyObject*>no_kind
        slots.count, slots.closed = len(declared), closed
        slots.mask = (1 << (8 * len(features)).bit_length()) - 1
        slots.each = <Slot*>allocate(len(features), sizeof(Slot))
        slots.table = <int32_t*>allocate(slots.mask + 1, sizeof(int32_t))
        slots.order = <int32_t*>allocate(slots.count, sizeof(int32_t))
        for i, slot in enumerate(declared):
            if slot.kind == "bytes" and slot.form == "array":
                raise ValueError("bytes have no array form")
            slots.each[i].kind = {"bytes": BYTES, "float": FLOAT, "int64": INT}[slot.kind]
            slots.each[i].form = ("one", "list", "array", "buffer").index(slot.form)
            slots.each[i].text, slots.each[i].exact = slot.text, slot.exact
            slots.each[i].widens = slot.kind == "float" and slot.has_companion
            slots.sequence |= slot.steps
        for i, key in enumerate(self.keys):
            slots.each[i].key, slots.each[i].key_size = <Bytes>PyBytes_AS_STRING(key), len(key)
            slots.each[i].key_tail = tail_of(slots.each[i].key, len(key))
            slots.each[i].steps = features[i][1]
            place = hash_key(slots.each[i].key, len(key)) & slots.mask
            while slots.table[place]:
                place = (place + 1) & slots.mask
            slots.table[place] = i + 1
        ranked = sorted([(declared[i].steps, self.keys[i], i) for i in range(slots.count)])
        for i, entry in enumerate(ranked):
            slots.order[i], slots.each[entry[2]].turn = entry[2], slots.count - 1 - i

    def __dealloc__(self):
        free(self.slots.each)
        free(self.slots.table)
        free(self.slots.order)

    def decode(self, payload):
        """One cell for each slot, or None."""
        cdef Cells cells = self.decode_and_fold(payload)
        return None if cells is None else cells.listed()

    def encode(self, list cells not None):
        """The canonical payload, or None unless every value has exactly its slot's type."""
        return self.split_and_encode(cells_from(self, cells))

    cdef Cells decode_and_fold(self, payload):
        cdef Py_buffer view
        PyObject_GetBuffer(payload, &view, PyBUF_SIMPLE)
        try:
            cells = decode_cells(self, <Bytes>view.buf, <Bytes>view.buf + view.len)
        finally:
            PyBuffer_Release(&view)
        if cells is None:
            return None
        for index, choices in self.expected:
            cell = cells.get(index)
            if cell is self.missing or (<tuple>choices and cell not in <tuple>choices):
                return None
        fold_cells(cells, True)
        return cells

    cdef bytes split_and_encode(self, Cells cells):
        return encode_cells(cells) if split_cells(cells) else None

    def decode_columns(self, data not None, starts not None, ends not None):
        """The members of each SlotColumn and None, or None and a mask of the declined payloads."""
        return decode_columns(&self.slots, data, starts, ends)

    def encode_columns(self, columns, Py_ssize_t rows):
        """The payloads end to end and the `rows + 1` offsets around them, or None."""
        if len(columns) != self.slots.count or rows < 0:
            return None
        return encode_columns(&self.slots, columns, rows)
