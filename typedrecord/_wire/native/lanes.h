/* One `Vectors`, called SET, whose loops take LANES words at a time; see `vectors.h`.
   The file that includes this defines those two, TARGET, CAN_RUN and UNFINISHED. With OWN_VARINTS,
   it has also written the two functions that decode and encode. */
#define JOINED(name, set) name##_##set
#define IN_SET(name, set) JOINED(name, set)
#define OWN(name) IN_SET(name, SET)
#define QUOTED(set) #set
#define NAME_OF(set) QUOTED(set)
#if LANES > 1
#define WIDE(type) type __attribute__((vector_size(8 * LANES)))
#else
#define WIDE(type) type
#endif

TARGET static int32_t OWN(count_varints)(const uint8_t *p, ptrdiff_t size) {
  const ptrdiff_t stride = 56; /* Blocks overlap, so that each run of nine lies whole in one. */
  int32_t count = (int32_t)size;
  for (ptrdiff_t at = 0; at < size; at += stride) {
    uint64_t unfinished = UNFINISHED(p + at, size - at);
    count -= count_bits(unfinished & first_bits(stride));
    for (uint64_t nines = runs_of_eight(unfinished) & unfinished >> 8; nines; nines &= nines - 1)
      if (p[at + lowest_bit(nines) + 9] > 1) return -1;
  }
  return count;
}

#ifndef OWN_VARINTS
/* Lengths in real data are unpredictable, so find 64 bytes' ends first and branch on none. */
TARGET static void OWN(take_varints)(const uint8_t *p, ptrdiff_t size, int64_t *out) {
  for (const uint8_t *end = p + size; p < end;) {
    uint64_t unfinished = UNFINISHED(p, end - p), stops = ~unfinished & first_bits(end - p);
    const uint8_t *block = p + 1;
    if (runs_of_eight(unfinished)) {
      while (p < block + highest_bit(stops)) *out++ = next_varint(&p);
      continue;
    }
    int64_t *first = out;
    for (; stops; stops &= stops - 1) {
      const uint8_t *next = block + lowest_bit(stops);
      *out++ = (int64_t)load_short(p, next - p);
      p = next;
    }
    for (WIDE(uint64_t) words; out - first >= LANES; first += LANES) {
      memcpy(&words, first, sizeof words);
      SQUEEZE(words);
      memcpy(first, &words, sizeof words);
    }
    for (; first < out; first++) *first = squeeze((uint64_t)*first);
  }
}

TARGET static uint8_t *OWN(prepend_varints)(uint8_t *end, const uint8_t *values, ptrdiff_t count) {
  for (; LANES > 1 && count >= LANES; count -= LANES) {
    const uint8_t *some = values + 8 * (count - LANES);
    uint64_t spread[LANES];
    WIDE(uint64_t) words;
    memcpy(&words, some, sizeof words);
    words = (words & 0x0FFFFFFFULL) | (words << 4 & 0x0FFFFFFF00000000ULL);
    words = (words & 0x00003FFF00003FFFULL) | (words << 2 & 0x3FFF00003FFF0000ULL);
    words = (words & 0x007F007F007F007FULL) | (words << 1 & 0x7F007F007F007F00ULL);
    memcpy(spread, &words, sizeof words);
    UNROLLED for (int lane = LANES - 1; lane >= 0; lane--) {
      if (some[8 * lane + 7]) { /* Over 56 bits. */
        end = prepend_varint(end, load64(some + 8 * lane));
        continue;
      }
      int spare = (63 - highest_bit(spread[lane] | 1)) & 56;
      uint64_t word = spread[lane] << spare | TOP_BITS >> 8;
      memcpy(end - 8, &word, 8);
      end -= 8 - spare / 8;
    }
  }
  while (count--) end = prepend_varint(end, load64(values + 8 * count));
  return end;
}
#endif

/* A comparison gives a lane of the same width, which is not zero where it holds. */
#define BETWEEN(name, Number, Verdict)                                                    \
  TARGET static int OWN(name)(const uint8_t *p, ptrdiff_t count, Number low, Number high) { \
    const uint8_t *end = p + count * sizeof(Number);                                      \
    Verdict verdicts[sizeof(WIDE(Number)) / sizeof(Number)], all = 1;                     \
    WIDE(Verdict) inside;                                                                 \
    memset(&inside, 255, sizeof inside);                                                  \
    for (WIDE(Number) some; end - p >= (ptrdiff_t)sizeof some; p += sizeof some) {        \
      memcpy(&some, p, sizeof some);                                                      \
      inside &= (WIDE(Verdict))((some >= low) & (some <= high));                          \
    }                                                                                     \
    memcpy(verdicts, &inside, sizeof inside);                                             \
    for (size_t i = 0; i < sizeof verdicts / sizeof all; i++) all &= verdicts[i];         \
    for (Number one; p < end; p += sizeof one) {                                          \
      memcpy(&one, p, sizeof one);                                                        \
      all &= one >= low && one <= high;                                                   \
    }                                                                                     \
    return (int)all;                                                                      \
  }
BETWEEN(ints_between, int64_t, int64_t)
BETWEEN(doubles_between, double, int64_t)
BETWEEN(floats_between, float, int32_t)

static const Vectors SET = {
    NAME_OF(SET),         CAN_RUN,           OWN(count_varints),   OWN(take_varints),
    OWN(prepend_varints), OWN(ints_between), OWN(doubles_between), OWN(floats_between)};

#undef SET
#undef LANES
#undef TARGET
#undef CAN_RUN
#undef UNFINISHED
#undef OWN_VARINTS
#undef WIDE
