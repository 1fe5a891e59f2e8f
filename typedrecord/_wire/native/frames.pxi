# Finding, checking and making frames.

cdef extern from "crc32c.h" nogil:
    bint has_crc_instruction()
    void fill_crc_tables()
    uint32_t crc_from_instruction(Bytes, size_t)
    uint32_t crc_from_tables(Bytes, size_t)

fill_crc_tables()
cdef bint uses_instruction = has_crc_instruction()


def use_crc_instruction(bint wanted):
    """For tests, which need the path that other processors take. Says whether it is in use."""
    global uses_instruction
    uses_instruction = wanted and has_crc_instruction()
    return uses_instruction


cdef inline uint32_t masked_crc(Bytes p, size_t size) noexcept nogil:
    crc = crc_from_instruction(p, size) if uses_instruction else crc_from_tables(p, size)
    return ((crc >> 15) | (crc << 17)) + <uint32_t>0xA282EAD8U


cdef inline Py_ssize_t after_frame(Bytes data, Py_ssize_t position) noexcept nogil:
    size = load64(data + position) + 16
    prefetch(<void*>(<size_t>data + position + 16 * size))  # A guess, and harmless.
    return position + size


def scan_frames(const uint8_t[::1] data, Py_ssize_t start, max_record_bytes, bint check_payloads):
    """The starts and ends of the payloads in the whole, valid frames from `start` on."""
    cdef Py_ssize_t size = data.shape[0], position = start, count = 0
    cdef uint64_t length, limit = min(max_record_bytes, size)
    if not 0 <= start <= size:
        raise ValueError("start is outside the buffer")
    with nogil:
        while size - position >= 16:
            p = &data[position]
            length, room = load64(p), <uint64_t>(size - position - 16)
            if length > min(limit, room) or masked_crc(p, 8) != load32(p + 8):
                break
            if check_payloads and masked_crc(p + 12, length) != load32(p + 12 + length):
                break
            position, count = after_frame(&data[0], position), count + 1
    starts, ends = empty(count, INT64), empty(count, INT64)
    start_at, end_at = <int64_t*>data_of(starts), <int64_t*>data_of(ends)
    for i in range(count):
        start_at[i], start = start + 12, after_frame(&data[0], start)
        end_at[i] = start - 4
    return starts, ends


cdef inline uint8_t* put_frame(uint8_t* p, Bytes payload, uint64_t length) noexcept nogil:
    """Write one frame at `p`, and return its end."""
    memcpy(p, &length, 8)
    cdef uint32_t crc = masked_crc(p, 8)
    memcpy(p + 8, &crc, 4)
    memcpy(p + 12, payload, length)
    crc = masked_crc(payload, length)
    memcpy(p + 12 + length, &crc, 4)
    return p + length + 16


def join_frames(list payloads not None):
    cdef bytes payload
    cdef uint64_t size = 0
    held = tuple(payloads)  # Another thread could change the list between the two passes.
    for payload in held:
        size += len(payload) + 16
    cdef bytes joined = PyBytes_FromStringAndSize(NULL, size)
    cdef uint8_t* p = <uint8_t*>PyBytes_AS_STRING(joined)
    for payload in held:
        p = put_frame(p, <Bytes>PyBytes_AS_STRING(payload), len(payload))
    return joined


def frame_payloads(const uint8_t[::1] data, starts, ends):
    """`join_frames` for payloads that lie in one buffer."""
    cdef const int64_t[::1] first = np.array(starts), last = np.array(ends)  # Copies stay checked.
    cdef Py_ssize_t size = 0
    if first.shape[0] != last.shape[0]:
        raise ValueError("starts and ends differ in length")
    for row in range(first.shape[0]):
        if not 0 <= first[row] <= last[row] <= data.shape[0]:
            raise ValueError("a payload is outside the buffer")
        size += last[row] - first[row] + 16
    cdef bytes joined = PyBytes_FromStringAndSize(NULL, size)
    cdef uint8_t* p = <uint8_t*>PyBytes_AS_STRING(joined)
    with nogil:
        for row in range(first.shape[0]):
            p = put_frame(p, &data[first[row]], last[row] - first[row])
    return joined
