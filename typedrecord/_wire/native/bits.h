/* What the kernel cannot say in Cython: unaligned loads, and instructions that count bits. */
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
#endif
