/* The sets for x86-64; see `vectors.h`. */
#include <immintrin.h>

#define SET avx2
#define LANES 4
#define TARGET __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt")))
#define CAN_RUN has_avx2
#define UNFINISHED unfinished_by_avx2

static int has_avx2(void) { /* Every chip with these two has the others. */
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

TARGET static inline uint64_t unfinished_by_avx2(const uint8_t *p, ptrdiff_t size) {
  if (size < 64) return unfinished_in_words(p, size);
  uint64_t low = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)p));
  uint64_t high = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)(p + 32)));
  return low | high << 32;
}

#include "lanes.h"

#define SET avx512
#define LANES 8
#define TARGET \
  __attribute__((target("avx512bw,avx512cd,avx512vbmi,avx512vbmi2,bmi,bmi2,lzcnt,popcnt")))
#define CAN_RUN has_avx512
#define UNFINISHED(p, size) _mm512_movepi8_mask(_mm512_maskz_loadu_epi8(first_bits(size), p))
#define OWN_VARINTS
#define BYTES(byte) _mm512_set1_epi8((char)(byte))
#define WORDS(word) _mm512_set1_epi64((long long)(word))

static int has_avx512(void) {
  return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
}

/* Each word begins with a varint. Gives the value of that varint's first eight bytes or fewer. */
TARGET static inline __m512i leading_values(__m512i words) {
  __m512i stops = _mm512_andnot_si512(words, BYTES(0x80));
  words &= (stops ^ _mm512_sub_epi64(stops, WORDS(1))) & BYTES(0x7F);
  words = _mm512_maddubs_epi16(WORDS(0x8001800180018001ULL), words); /* Pairs of 7 bits, */
  words = _mm512_madd_epi16(words, WORDS(0x4000000140000001ULL));    /* of 14, and of 28. */
  return (words & WORDS(0x0FFFFFFF)) | _mm512_slli_epi64(_mm512_srli_epi64(words, 32), 28);
}

TARGET static void take_varints_avx512(const uint8_t *p, ptrdiff_t size, int64_t *out) {
  /* For each byte: its lane, its place in that, and its place among all 64. */
  const __m512i lane = _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0) * BYTES(1);
  const __m512i in_lane = WORDS(0x0706050403020100ULL);
  const __m512i places = _mm512_add_epi8(_mm512_slli_epi64(lane, 3), in_lane);
  for (const uint8_t *end = p + size; p < end;) {
    __m512i block = _mm512_maskz_loadu_epi8(first_bits(end - p), p);
    uint64_t unfinished = _mm512_movepi8_mask(block), stops = ~unfinished & first_bits(end - p);
    __m512i starts = _mm512_maskz_compress_epi8(stops << 1 | 1, places);
    int count = count_bits(stops), has_long = runs_of_eight(unfinished) != 0;
    /* Always 32 at a time, since a branch on the count would often be mispredicted. */
    for (int done = 0; done < count; done += 32)
      UNROLLED for (int part = 0; part < 4; part++) {
        int first = done + 8 * part;
        __m512i from = _mm512_permutexvar_epi8(_mm512_add_epi8(lane, BYTES(first)), starts);
        from = _mm512_add_epi8(from, in_lane);
        __m512i words = _mm512_permutexvar_epi8(from, block), values = leading_values(words);
        if (has_long) {
          __mmask8 go_on = _mm512_cmpeq_epi64_mask(words & BYTES(0x80), BYTES(0x80));
          words = _mm512_permutexvar_epi8(_mm512_add_epi8(from, BYTES(8)), block);
          values |= _mm512_maskz_slli_epi64(go_on, leading_values(words), 56);
        }
        _mm512_mask_storeu_epi64(out + first, (__mmask8)(first_bits(count) >> first), values);
      }
    out += count;
    p += highest_bit(stops) + 1;
  }
}

TARGET static uint8_t *
prepend_varints_avx512(uint8_t *end, const uint8_t *values, ptrdiff_t count) {
  while (count) {
    ptrdiff_t some = count < 8 ? count : 8;
    count -= some;
    __m512i words = _mm512_maskz_loadu_epi64((__mmask8)first_bits(some), values + 8 * count);
    if (_mm512_test_epi64_mask(words, WORDS(0xFFULL << 56))) {
      while (some--) end = prepend_varint(end, load64(values + 8 * (count + some)));
      continue;
    }
    words = _mm512_multishift_epi64_epi8(WORDS(0x312A231C150E0700ULL), words) & BYTES(0x7F);
    __m512i spare = _mm512_lzcnt_epi64(words | WORDS(1)) & WORDS(56);
    __m512i used = _mm512_srlv_epi64(BYTES(0x80), spare);
    uint64_t kept = _mm512_movepi8_mask(used) & first_bits(8 * some);
    words = _mm512_maskz_compress_epi8(kept, words | _mm512_srli_epi64(used, 8));
    end -= count_bits(kept);
    _mm512_mask_storeu_epi8(end, first_bits(count_bits(kept)), words);
  }
  return end;
}

#undef BYTES
#undef WORDS
#include "lanes.h"
