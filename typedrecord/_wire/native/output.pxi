# A payload is written from its last byte to its first, so each length is known when it is needed.

cdef struct Output:
    uint8_t* base
    uint8_t* p
    uint8_t* end
    PyObject* owner  # A list that holds the array under `base`, unless that is on the stack.


cdef int grow(Output* out, size_t more) except -1 with gil:
    cdef size_t used = out.end - out.p, capacity = 2 * used + more + 1024
    array = empty(capacity, UINT8)
    cdef uint8_t* base = <uint8_t*>data_of(array)
    if used:
        memcpy(base + capacity - used, out.p, used)
    (<list>out.owner)[:] = [array]
    out[0] = Output(base, base + capacity - used, base + capacity, out.owner)
    return 0


cdef inline int reserve(Output* out, size_t more) except -1 nogil:
    return 0 if <size_t>(out.p - out.base) >= more else grow(out, more)


cdef inline int put(Output* out, const void* data, size_t size) except -1 nogil:
    reserve(out, size)
    out.p -= size
    memcpy(out.p, data, size)
    return 0


cdef inline uint8_t* prepend_header(uint8_t* p, const uint8_t* end, int number) noexcept nogil:
    """Make the bytes from `p` to `end` into a length-delimited field. Needs 11 free bytes."""
    if end - p < 128:
        (p - 1)[0] = end - p
        p -= 2
    else:
        p = prepend_varint(p, end - p) - 1
    p[0] = number << 3 | 2
    return p


# Each of these closes what was put since `mark`, which is how many bytes the output held then.

cdef inline int close_field(Output* out, Py_ssize_t mark, int number) except -1 nogil:
    reserve(out, 11)
    out.p = prepend_header(out.p, out.end - mark, number)
    return 0


cdef inline int close_feature(Output* out, Py_ssize_t mark, int kind) except -1 nogil:
    reserve(out, 22)
    cdef uint8_t* p = out.p
    cdef uint8_t* end = out.end - mark
    if kind != BYTES and p != end:  # Numbers are packed into one field.
        p = prepend_header(p, end, 1)
    out.p = prepend_header(p, end, kind)
    return 0


cdef inline int close_entry(Output* out, Py_ssize_t mark, const Slot* slot) except -1 nogil:
    reserve(out, slot.key_size + 33)
    cdef uint8_t* end = out.end - mark
    cdef uint8_t* key = prepend_header(out.p, end, 2) - slot.key_size
    memcpy(key, slot.key, slot.key_size)
    out.p = prepend_header(prepend_header(key, key + slot.key_size, 1), end, 1)
    return 0


cdef inline int put_number_entry(Output* out, const Slot* slot, Bytes item) except -1 nogil:
    """The whole entry of one int64 or float32, for a key so short that each length is a byte."""
    reserve(out, slot.key_size + 20)
    cdef uint8_t* end = out.p
    cdef uint8_t* p = end - 4
    if slot.kind == INT:
        p = prepend_varint(end, load64(item))
    else:
        memcpy(p, item, 4)
    cdef uint64_t headers = (0x000A02020412ULL | slot.kind << 19) + (end - p) * 0x010001000100ULL
    headers <<= 16
    memcpy(p - 8, &headers, 8)
    p -= slot.key_size + 10
    memcpy(p + 4, slot.key, slot.key_size)
    headers = 0x000A000A | (end - p - 2) << 8 | slot.key_size << 24
    memcpy(p, &headers, 4)
    out.p = p
    return 0


# An array of one axis, whose items are used up from the last to the first.
cdef struct Strided:
    Bytes first
    Py_ssize_t stride, left


cdef int view_of(array, dtype, Strided* items) except -1:
    """False unless it has one axis and this dtype. The caller keeps the array alive."""
    cdef Py_buffer view
    if type(array) is not ndarray or (array.dtype is not dtype and array.dtype != dtype):
        return False
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef bint is_flat = view.ndim == 1
    if is_flat:
        items[0] = Strided(<Bytes>view.buf, view.strides[0], view.shape[0])
    PyBuffer_Release(&view)
    return is_flat


cdef inline int put_numbers(Output* out, Strided* items, Py_ssize_t count, int kind) except -1 nogil:
    """Use up the last `count` items."""
    cdef Py_ssize_t i, stride = items.stride
    items.left -= count
    cdef Bytes first = items.first + items.left * stride
    if count > PY_SSIZE_T_MAX // 16:  # With a stride of 0, an array can be of any length.
        with gil:
            raise MemoryError
    reserve(out, count * (10 if kind == INT else 4))
    cdef uint8_t* p = out.p
    if kind == INT and stride == 8 and count > 2:
        p = vectors.prepend_varints(p, first, count)
    elif kind == INT:
        for i in range(count - 1, -1, -1):
            p = prepend_varint(p, load64(first + i * stride))
    elif stride == 4 and count > 1:
        p -= 4 * count
        memcpy(p, first, 4 * count)
    else:
        for i in range(count - 1, -1, -1):
            p -= 4
            memcpy(p, first + i * stride, 4)
    out.p = p
    return 0
