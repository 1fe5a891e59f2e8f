/* One varint, or one field's header. These are in C since `lanes.h` needs some, and since the
   others must be inlined, which compilers give up on in a module as large as Cython makes. */
#ifndef TYPEDRECORD_FIELDS_H
#define TYPEDRECORD_FIELDS_H
#include "bits.h"

#define TOP_BITS 0x8080808080808080ULL

/* 1 to 8 bytes of values. Their key and headers come before them, so reading back is safe. */
static ALWAYS_INLINE uint64_t load_short(const uint8_t *p, ptrdiff_t size) {
  return load64(p + size - 8) >> (64 - 8 * size);
}

/* Turns a varint of up to 8 bytes into its value. It serves for a vector of them as well. */
#define SQUEEZE(word) (                                                        \
  word = (word & 0x007F007F007F007FULL) | (word & 0x7F007F007F007F00ULL) >> 1, \
  word = (word & 0x00003FFF00003FFFULL) | (word & 0x3FFF00003FFF0000ULL) >> 2, \
  word = (word & 0x0FFFFFFFULL) | (word & 0x0FFFFFFF00000000ULL) >> 4)

static ALWAYS_INLINE int64_t squeeze(uint64_t word) { return (int64_t)SQUEEZE(word); }

static ALWAYS_INLINE int64_t next_varint(const uint8_t **cursor) {
  const uint8_t *p = *cursor;
  uint64_t value = *p & 0x7F;
  for (int shift = 7; *p++ & 0x80; shift += 7) value |= (uint64_t)(*p & 0x7F) << shift;
  *cursor = p;
  return (int64_t)value;
}

/* Needs 10 free bytes before `end`, and returns where the value starts. */
static ALWAYS_INLINE uint8_t *prepend_varint(uint8_t *end, uint64_t value) {
  if (value < 1 << 28) { /* Spread the bits, and store four bytes that end where this value ends. */
    int size = 1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21);
    uint32_t word = (uint32_t)((value & 0x3FFF) | (value & 0x0FFFC000) << 2);
    word = ((word & 0x007F007F) | (word & 0x3F803F80) << 1) << (32 - 8 * size) | 0x00808080;
    memcpy(end - 4, &word, 4);
    return end - size;
  }
  uint8_t *start = end - (highest_bit(value) / 7 + 1);
  for (uint8_t *p = start; p < end; value >>= 7) *p++ = (uint8_t)(value | 0x80);
  end[-1] &= 0x7F;
  return start;
}

/* Steps into a length-delimited field and returns its end, or NULL. */
static ALWAYS_INLINE const uint8_t *
open_field(const uint8_t **cursor, const uint8_t *end, int number) {
  const uint8_t *p = *cursor;
  if (end - p < 2 || *p++ != (number << 3 | 2)) return NULL;
  uint64_t size = *p++;
  if (size & 0x80) {
    size &= 0x7F;
    for (int shift = 7; p[-1] & 0x80; shift += 7) {
      if (p == end || shift > 28) return NULL;
      size |= (uint64_t)(*p++ & 0x7F) << shift;
    }
  }
  if (size > (uint64_t)(end - p)) return NULL;
  *cursor = p;
  return p + size;
}

/* Steps into a payload's next entry, in whichever section, and returns its end. After the last one
   it returns NULL with the cursor at `end`, and at a fault, with the cursor short of that. */
static ALWAYS_INLINE const uint8_t *
open_entry(const uint8_t **cursor, const uint8_t **section_end, const uint8_t *end, int *steps) {
  while (*cursor == *section_end) {
    *steps = *cursor < end && **cursor == 0x12;
    if (!(*section_end = open_field(cursor, end, 1 + *steps))) return NULL;
  }
  return open_field(cursor, *section_end, 1);
}

/* Most Features are one number, behind four bytes of tags and lengths. If this one is a varint of
   up to 8 bytes or a float, returns the field number of its kind, which is 3 or 2. Otherwise 0. */
static ALWAYS_INLINE int kind_of_one_number(const uint8_t *p, const uint8_t *end) {
  ptrdiff_t size = end - p - 4;
  if (size < 1 || size > 8) return 0;
  uint32_t headers = load32(p) - (uint32_t)size * 0x01000100;
  if (headers != 0x000A021A) return headers == 0x000A0212 && size == 4 ? 2 : 0;
  return (~load64(end - 8) & TOP_BITS << (64 - 8 * size)) == 1ULL << 63 ? 3 : 0;
}
#endif
