/* The loops over many numbers, once for each set of vector instructions, and which can run here.
   Compilers other than GCC and clang get only the plain set. So does Windows, where GCC does not
   align the stack for vectors. */
#include "fields.h"

typedef struct {
  const char *name;
  int (*can_run)(void);
  /* How many varints there are, or -1 if one is longer than 64 bits. The last must be finished. */
  int32_t (*count_varints)(const uint8_t *p, ptrdiff_t size);
  /* Decodes varints that were counted. The 7 bytes before `p` must be there to read. */
  void (*take_varints)(const uint8_t *p, ptrdiff_t size, int64_t *out);
  /* Encodes int64s so that they end at `end`, and returns their start. Each needs 10 bytes. */
  uint8_t *(*prepend_varints)(uint8_t *end, const uint8_t *values, ptrdiff_t count);
  /* Whether all the values are in the inclusive range, as a NaN never is. */
  int (*ints_between)(const uint8_t *values, ptrdiff_t count, int64_t low, int64_t high);
  int (*doubles_between)(const uint8_t *values, ptrdiff_t count, double low, double high);
  int (*floats_between)(const uint8_t *values, ptrdiff_t count, float low, float high);
} Vectors;

#define ALL_BITS (~(uint64_t)0)

/* The first `count` bits, for any count from 1 up. */
static inline uint64_t first_bits(ptrdiff_t count) {
  return count >= 64 ? ALL_BITS : ALL_BITS >> (64 - count);
}

/* A bit for each of the first bytes, up to 64, that is not the last of its varint. */
static inline uint64_t unfinished_in_words(const uint8_t *p, ptrdiff_t size) {
  uint64_t bits = 0;
  for (ptrdiff_t i = 0; i < size && i < 64; i += 8) {
    uint64_t word = size - i >= 8 ? load64(p + i) : load_short(p + i, size - i);
    bits |= ((word & TOP_BITS) >> 7) * 0x0102040810204080ULL >> 56 << i;
  }
  return bits;
}

/* The bits at which a run of eight begins. Among unfinished bytes, that is a varint of 9 or 10. */
static inline uint64_t runs_of_eight(uint64_t bits) {
  bits &= bits >> 1;
  bits &= bits >> 2;
  return bits & bits >> 4;
}

static int always(void) { return 1; }

#define SET plain
#define LANES 1
#define TARGET
#define CAN_RUN always
#define UNFINISHED unfinished_in_words
#include "lanes.h"

#if defined(_WIN32) || !(__GNUC__ >= 9 || __clang_major__ >= 10)
#define VECTOR_SETS

#elif defined(__x86_64__)
#include "vectors_x86.h"
#define VECTOR_SETS &avx512, &avx2,

#elif defined(__aarch64__)
#include <arm_neon.h>

static inline uint64_t unfinished_by_neon(const uint8_t *p, ptrdiff_t size) {
  if (size < 64) return unfinished_in_words(p, size);
  const uint8x16_t place = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201ULL));
  uint8x16_t bits[4];
  for (int i = 0; i < 4; i++)
    bits[i] = vandq_u8(vtstq_u8(vld1q_u8(p + 16 * i), vdupq_n_u8(0x80)), place);
  uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
  return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
}

#define SET neon
#define LANES 2
#define TARGET
#define CAN_RUN always
#define UNFINISHED unfinished_by_neon
#include "lanes.h"
#define VECTOR_SETS &neon,

#else
#define VECTOR_SETS
#endif

/* The quickest comes first. */
static const Vectors *const vector_sets[] = {VECTOR_SETS &plain, NULL};
