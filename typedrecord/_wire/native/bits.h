/* What the kernel cannot say in Cython: unaligned loads, instructions that count bits, and the
   routines for one varint, which the loops in `lanes.h` need too. */
#ifndef TYPEDRECORD_BITS_H
#define TYPEDRECORD_BITS_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }

#if defined(__GNUC__) || defined(__clang__)
#define lowest_bit(v) __builtin_ctzll(v)
#define highest_bit(v) (63 - __builtin_clzll(v))
#define count_bits(v) __builtin_popcountll(v)
#define prefetch(p) __builtin_prefetch(p)
#define ALWAYS_INLINE __attribute__((always_inline)) inline
#define UNROLLED _Pragma("GCC unroll 8")
#else
static inline int count_bits(uint64_t v) {
  v -= v >> 1 & 0x5555555555555555ULL;
  v = (v & 0x3333333333333333ULL) + (v >> 2 & 0x3333333333333333ULL);
  return (int)(((v + (v >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56);
}
#define ALWAYS_INLINE inline
#define UNROLLED
#define prefetch(p) ((void)(p))
#if defined(_M_X64) || defined(_M_ARM64)
#include <intrin.h>
static inline int lowest_bit(uint64_t v) { unsigned long n; _BitScanForward64(&n, v); return (int)n; }
static inline int highest_bit(uint64_t v) { unsigned long n; _BitScanReverse64(&n, v); return (int)n; }
#else
static inline int lowest_bit(uint64_t v) { int n = 0; for (; !(v & 1); v >>= 1) n++; return n; }
static inline int highest_bit(uint64_t v) { int n = 0; while (v >>= 1) n++; return n; }
#endif
#endif

/* 1 to 8 bytes of values. Their key and headers come before them, so reading back is safe. */
static inline uint64_t load_short(const uint8_t *p, ptrdiff_t size) {
  return load64(p + size - 8) >> (64 - 8 * size);
}

/* Turns a varint of up to 8 bytes into its value. It serves for a vector of them as well. */
#define SQUEEZE(word) (                                                        \
  word = (word & 0x007F007F007F007FULL) | (word & 0x7F007F007F007F00ULL) >> 1, \
  word = (word & 0x00003FFF00003FFFULL) | (word & 0x3FFF00003FFF0000ULL) >> 2, \
  word = (word & 0x0FFFFFFFULL) | (word & 0x0FFFFFFF00000000ULL) >> 4)

static inline int64_t squeeze(uint64_t word) { return (int64_t)SQUEEZE(word); }

static inline int64_t next_varint(const uint8_t **cursor) {
  const uint8_t *p = *cursor;
  uint64_t value = *p & 0x7F;
  for (int shift = 7; *p++ & 0x80; shift += 7) value |= (uint64_t)(*p & 0x7F) << shift;
  *cursor = p;
  return (int64_t)value;
}

/* Needs 10 free bytes before `end`, and returns where the value starts. */
static inline uint8_t *prepend_varint(uint8_t *end, uint64_t value) {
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
#endif
