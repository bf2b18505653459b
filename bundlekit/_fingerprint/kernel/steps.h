/* The steps from folded bytes to fingerprints (FP-8 to FP-13), in portable C with no branch per word. */

#include "fold.h"

enum { PHRASE = 4, SHINGLE = 6, WINDOW = 8, SURE_RUN = SHINGLE + WINDOW - 1, MAX_WORD_LENGTH = 255 };
enum { BLOCK = 4096, BLOCK_ROOM = BLOCK + 192, BLOCK_WORDS = BLOCK_ROOM / 2 + 64, READ_AHEAD = BLOCK };
#define HEAD_MULTIPLIER 0x9E3779B97F4A7C15ull
#define TAIL_MULTIPLIER 0xBF58476D1CE4E5B9ull
#define LENGTH_MULTIPLIER 0x94D049BB133111EBull
#define SHINGLE_BASE 0xD1342543DE82EF95ull

typedef uint16_t Edge;

/* Each array starts a cache line, if the whole does. */
typedef struct {
    uint8_t before[64]; /* Lets a word's last 8 bytes be loaded whatever its length. */
    uint8_t folded[BLOCK_ROOM];
    Edge edges[BLOCK_ROOM + 64];
    uint64_t words[BLOCK_WORDS], hashes[BLOCK_WORDS];
} Scratch;

typedef struct { uint8_t bytes[sizeof(Scratch) + 64]; } ScratchRoom;

INLINE Scratch *scratch_in(ScratchRoom *room) { return (Scratch *)(room->bytes + (0 - (uintptr_t)room) % 64); }

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define BIG_END 1
#else
#define BIG_END 0
#endif

INLINE uint64_t load_eight(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, 8);
#if BIG_END
    value = __builtin_bswap64(value);
#endif
    return value;
}

/* A bit for each of 64 folded bytes that is part of a word. */
INLINE uint64_t word_bits(const uint8_t *at) {
    uint64_t bits = 0;
#ifdef HAVE_SSE2
    for (int i = 0; i < 64; i += 16) {
        __m128i gaps = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(at + i)), _mm_setzero_si128());
        bits |= (uint64_t)_mm_movemask_epi8(gaps) << i;
    }
    return ~bits;
#else
    for (int i = 0; i < 64; i += 8) {
        uint64_t bytes = load_eight(at + i), low = 0x7F7F7F7F7F7F7F7Full;
        bits |= (((((bytes & low) + low) | bytes) & ~low) * 0x0002040810204081ull >> 56) << i;
    }
    return bits;
#endif
}

/* Where words start and end, in turn. 64 zeros must follow the text. */
INLINE size_t find_edges(const uint8_t *folded, size_t size, Edge *edges) {
    Edge *next = edges;
    uint64_t carry = 0;
    for (uint32_t base = 0; base <= size; base += 64) {
        uint64_t bits = word_bits(folded + base), changes = bits ^ (bits << 1 | carry);
        carry = bits >> 63;
        Edge *out = next;
        next += count_bits(changes);
        /* Writing past the last edge is cheaper than a loop whose length cannot be predicted. */
#define TAKE_EDGES(count) \
    for (int i = 0; i < (count); i++, changes &= changes - 1) *out++ = (Edge)(base + lowest_bit(changes | 1ull << 63))
        TAKE_EDGES(16);
        while (changes) TAKE_EDGES(8);
    }
    return (size_t)(next - edges);
}

INLINE uint64_t stir(uint64_t value, uint64_t multiplier) {
    value *= multiplier;
    return value ^ value >> 32;
}

INLINE size_t hash_words(Scratch *scratch, size_t edge_count, uint64_t *words) {
    const uint8_t *folded = scratch->folded;
    const Edge *edges = scratch->edges;
    static const uint64_t HEAD[10] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF, ~0ull, ~0ull};
    static const uint64_t TAIL[10] = {0, 0, 0, 0, 0, 0, 0, 0, 0, ~0ull};
    size_t count = 0;
    for (size_t i = 0; i < edge_count; i += 2) {
        size_t start = edges[i], end = edges[i + 1], length = end - start, form = length < 9 ? length : 9;
        uint64_t head = load_eight(folded + start);
        uint64_t hash = stir(head & HEAD[form], HEAD_MULTIPLIER);
        hash = stir(hash + (load_eight(folded + end - 8) & TAIL[form]), TAIL_MULTIPLIER);
        words[count] = stir(hash + (length < MAX_WORD_LENGTH ? length : MAX_WORD_LENGTH), LENGTH_MULTIPLIER);
        count += (uint8_t)head > '9';
    }
    return count;
}

/* Hashes are kept with the top bit flipped, since vector units compare signed numbers. */
#define FLIP (1ull << 63)
INLINE uint64_t lesser(uint64_t a, uint64_t b) { return (int64_t)a < (int64_t)b ? a : b; }

/* Overwrites `words`. */
INLINE size_t hash_shingles(uint64_t *words, size_t count, uint64_t *hashes) {
    uint64_t hash = 0, oldest = 1;
    for (int i = 0; i < SHINGLE; i++) oldest *= SHINGLE_BASE;
    for (int i = 0; i < SHINGLE - 1; i++) words[i] = hash = hash * SHINGLE_BASE + words[i];
    /* Rolling the hash of the whole prefix keeps the subtraction out of the chain that each step waits for. */
    uint64_t *prefixes = words;
    for (size_t i = SHINGLE - 1; i < count; i++) {
        hash = hash * SHINGLE_BASE + words[i];
        hashes[i - (SHINGLE - 1)] = (hash - (i < SHINGLE ? 0 : prefixes[i - SHINGLE] * oldest)) ^ FLIP;
        prefixes[i] = hash;
    }
    return count - SHINGLE + 1;
}

/* Replaces `hashes` by the least of each window, once for each run of windows that agree. */
INLINE size_t keep_minima(uint64_t *hashes, size_t count) {
    for (size_t i = 0; i + 4 <= count; i++)
        hashes[i] = lesser(lesser(hashes[i], hashes[i + 1]), lesser(hashes[i + 2], hashes[i + 3]));
    uint64_t previous = ~lesser(hashes[0], hashes[4]);
    size_t kept = 0;
    for (size_t i = 0; i + WINDOW <= count; i++) {
        uint64_t least = lesser(hashes[i], hashes[i + 4]);
        hashes[kept] = least ^ FLIP;
        kept += least != previous;
        previous = least;
    }
    return kept;
}

/* From `count` words to their fingerprints, in `hashes`. It leaves the shingles in `words`. */
INLINE size_t pick(uint64_t *words, size_t count, uint64_t *hashes) {
    size_t shingles = hash_shingles(words, count, hashes);
    for (size_t i = 0; i < shingles; i++) words[i] = hashes[i] ^ FLIP;
    return keep_minima(hashes, shingles);
}

/* The bits that stand for a value in its word of a filter. A fingerprint is the least of several hashes, so only its
   lower bits are evenly spread. */
INLINE uint64_t filter_bits(uint64_t value) {
    return 1ull << (value & 63) | 1ull << (value >> 6 & 63) | 1ull << (value >> 12 & 63);
}

/* Which word of the filter: the middle bytes, which a load gives with no shift. */
INLINE size_t filter_place(const uint64_t *value, size_t mask) {
    uint32_t bits;
    memcpy(&bits, (const uint8_t *)value + (BIG_END ? 1 : 3), 4);
    return bits & mask;
}

/* Moves to the front those `values` that the filter may hold. */
INLINE size_t sift(const uint64_t *filter, size_t mask, uint64_t *values, size_t count) {
    size_t likely = 0;
    for (size_t i = 0; i < count; i++)
        if (!(filter_bits(values[i]) & ~filter[filter_place(values + i, mask)])) values[likely++] = values[i];
    return likely;
}
