/* CRC-32C: with the processor's instruction on x86-64 and ARM64, and from tables elsewhere. */
#include "bits.h"

/* Each processor defines crc_word and crc_byte, which add 8 bytes and 1 to a CRC, and says whether
   this chip has them. GCC and clang emit them only in functions marked CRC_TARGET. */
#if defined(__x86_64__)
#include <cpuid.h>
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define crc_word _mm_crc32_u64
#define crc_byte _mm_crc32_u8
static int has_crc_instruction(void) {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_SSE4_2);
}
#elif defined(_M_X64)
#include <intrin.h>
#define CRC_TARGET
#define crc_word _mm_crc32_u64
#define crc_byte _mm_crc32_u8
static int has_crc_instruction(void) { int r[4]; __cpuid(r, 1); return r[2] >> 20 & 1; }
#elif defined(__aarch64__) || defined(_M_ARM64)
#if defined(__clang__)
#define CRC_TARGET __attribute__((target("crc")))
#define crc_word(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define crc_byte __builtin_arm_crc32cb
#else
#if defined(__GNUC__)
#include <arm_acle.h>
#define CRC_TARGET __attribute__((target("+crc")))
#else
#include <intrin.h>
#define CRC_TARGET
#endif
#define crc_word(crc, word) __crc32cd((uint32_t)(crc), word)
#define crc_byte __crc32cb
#endif
#if defined(__ARM_FEATURE_CRC32) || defined(__APPLE__) || defined(_WIN32)
static int has_crc_instruction(void) { return 1; } /* These systems run on no chip without it. */
#elif defined(__linux__)
#include <sys/auxv.h>
static int has_crc_instruction(void) { return getauxval(AT_HWCAP) >> 7 & 1; } /* HWCAP_CRC32 */
#else
static int has_crc_instruction(void) { return 0; }
#endif
#else
#define CRC_TARGET
#define crc_word(crc, word) 0
#define crc_byte(crc, byte) 0
static int has_crc_instruction(void) { return 0; }
#endif

/* followed[n][b] is the CRC of the byte b followed by n zeros. */
static uint32_t followed[8][256];

static inline uint32_t word_from_tables(uint32_t crc, uint64_t word) {
  uint32_t sum = 0;
  UNROLLED for (int n = 0; n < 8; n++) sum ^= followed[7 - n][(word ^ crc) >> 8 * n & 255];
  return sum;
}

static uint32_t crc_from_tables(const uint8_t *p, size_t size) {
  uint32_t crc = 0xFFFFFFFF;
  for (; size >= 8; p += 8, size -= 8) crc = word_from_tables(crc, load64(p));
  for (; size; p++, size--) crc = crc >> 8 ^ followed[0][(crc ^ *p) & 255];
  return ~crc;
}

/* The instruction takes three cycles but up to three start each cycle, so lanes run side by side.
   A CRC is linear: to join lanes, advance the earlier one over a lane's length of zeros and XOR.
   `advance` tabulates that for each byte of the register. */
static const size_t lane_sizes[2] = {504, 128};
static uint32_t advance[2][4][256];

static inline uint32_t advanced(int tier, uint64_t crc) {
  return advance[tier][0][crc & 255] ^ advance[tier][1][crc >> 8 & 255] ^
         advance[tier][2][crc >> 16 & 255] ^ advance[tier][3][crc >> 24 & 255];
}

static void fill_crc_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 64; bit++) {
      crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
      followed[bit / 8][byte] = crc;
    }
  }
  for (int tier = 0; tier < 2; tier++)
    for (int place = 0; place < 4; place++)
      for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << (8 * place);
        for (size_t i = 0; i < lane_sizes[tier]; i += 8) crc = word_from_tables(crc, 0);
        advance[tier][place][byte] = crc;
      }
}

/* One stretch of `count` lanes. Inlined with a constant count, the lanes stay in registers. */
CRC_TARGET static ALWAYS_INLINE uint64_t
crc_of_lanes(uint64_t crc, const uint8_t *p, const int tier, const int count) {
  uint64_t lanes[8] = {0};
  lanes[0] = crc;
  for (size_t i = 0; i < lane_sizes[tier]; i += 8) {
    /* Reading in lanes hides from the processor what comes next, so ask for the next stretch.
       A prefetch beyond the end of the data is harmless. */
    if (tier == 0) prefetch((const void *)((uintptr_t)p + count * (lane_sizes[tier] + i)));
    UNROLLED for (int n = 0; n < count; n++)
      lanes[n] = crc_word(lanes[n], load64(p + n * lane_sizes[tier] + i));
  }
  crc = lanes[0];
  UNROLLED for (int n = 1; n < count; n++) crc = advanced(tier, crc) ^ lanes[n];
  return crc;
}

CRC_TARGET static uint32_t crc_from_instruction(const uint8_t *p, size_t size) {
  const size_t wide = 8 * lane_sizes[0], narrow = 3 * lane_sizes[1];
  uint64_t crc = 0xFFFFFFFF;
  for (; size >= wide; p += wide, size -= wide) crc = crc_of_lanes(crc, p, 0, 8);
  for (; size >= narrow; p += narrow, size -= narrow) crc = crc_of_lanes(crc, p, 1, 3);
  for (; size >= 8; p += 8, size -= 8) crc = crc_word(crc, load64(p));
  for (; size; p++, size--) crc = crc_byte((uint32_t)crc, *p);
  return ~(uint32_t)crc;
}
