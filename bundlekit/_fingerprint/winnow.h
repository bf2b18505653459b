/* Folded bytes to fingerprints (FP-8 to FP-13), in blocks that stay in the cache, with no branch per word. */

#include "fold.h"

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_MSC_VER) && !defined(BUNDLEKIT_PORTABLE)
#define HAVE_AVX2
#endif

enum { SHINGLE = 6, WINDOW = 8, SURE_RUN = SHINGLE + WINDOW - 1, MAX_WORD_LENGTH = 255 };
enum { BLOCK = 8192, BLOCK_ROOM = BLOCK + 192, BLOCK_WORDS = BLOCK_ROOM / 2 + SURE_RUN + 16 };
enum { PLAIN, WITH_AVX2, WITH_AVX512 }; /* All give the same fingerprints. */
#define HEAD_MULTIPLIER 0x9E3779B97F4A7C15ull
#define TAIL_MULTIPLIER 0xBF58476D1CE4E5B9ull
#define LENGTH_MULTIPLIER 0x94D049BB133111EBull
#define SHINGLE_BASE 0xD1342543DE82EF95ull

typedef struct {
    uint8_t folded[8 + BLOCK_ROOM]; /* The first 8 let a word's last 8 bytes be loaded whatever its length. */
    uint32_t edges[BLOCK_ROOM + 64];
    uint64_t words[BLOCK_WORDS], hashes[BLOCK_WORDS];
} Scratch;

/* Takes a text's fingerprints a block at a time. They may repeat, and the sink may overwrite them. */
typedef void (*Sink)(void *context, uint64_t *fingerprints, size_t count);

/* `sink` gets a text's fingerprints with `winnowed`, and all its shingles with `every`. Either may be NULL. */
typedef struct { Sink sink; void *winnowed, *every; } Outlet;

INLINE uint64_t load_eight(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, 8);
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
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

INLINE uint32_t lowest_bit_or_any(uint64_t bits, int level) {
#ifdef HAVE_AVX2
    if (level >= WITH_AVX2) {
        __asm__("tzcnt %0, %0" : "+r"(bits) : : "cc");
        return (uint32_t)bits;
    }
#endif
    return (uint32_t)lowest_bit(bits | 1ull << 63);
}

/* Where words start and end, in turn. 64 zeros must follow the text. */
INLINE size_t find_edges(const uint8_t *folded, size_t size, uint32_t *edges, int level) {
    uint32_t *next = edges;
    uint64_t carry = 0;
    for (uint32_t base = 0; base <= size; base += 64) {
        uint64_t bits = word_bits(folded + base), changes = bits ^ (bits << 1 | carry);
        carry = bits >> 63;
        uint32_t *out = next;
        next += count_bits(changes);
        /* Writing past the last edge is cheaper than a loop whose length cannot be predicted. */
#define TAKE_EDGES(count) \
    for (int i = 0; i < (count); i++, changes &= changes - 1) *out++ = base + lowest_bit_or_any(changes, level)
        TAKE_EDGES(16);
        while (changes) TAKE_EDGES(8);
    }
    return (size_t)(next - edges);
}

INLINE uint64_t stir(uint64_t value, uint64_t multiplier) {
    value *= multiplier;
    return value ^ value >> 32;
}

INLINE size_t hash_words(const uint8_t *folded, const uint32_t *edges, size_t edge_count, uint64_t *words) {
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
INLINE size_t keep_minima(uint64_t *hashes, size_t count, uint64_t *spare) {
    for (size_t i = 0; i + 4 <= count; i++)
        spare[i] = lesser(lesser(hashes[i], hashes[i + 1]), lesser(hashes[i + 2], hashes[i + 3]));
    uint64_t previous = ~lesser(spare[0], spare[4]);
    size_t kept = 0;
    for (size_t i = 0; i + WINDOW <= count; i++) {
        uint64_t least = lesser(spare[i], spare[i + 4]);
        hashes[kept] = least ^ FLIP;
        kept += least != previous;
        previous = least;
    }
    return kept;
}

/* Moves a word that the block cut to the front. Only its two ends and its capped length matter. */
INLINE size_t carry_word(uint8_t *folded, size_t start, size_t end) {
    size_t length = end - start;
    if (length <= MAX_WORD_LENGTH) {
        memmove(folded, folded + start, length);
        return length;
    }
    memmove(folded, folded + start, MAX_WORD_LENGTH - 8);
    memmove(folded + MAX_WORD_LENGTH - 8, folded + end - 8, 8);
    return MAX_WORD_LENGTH;
}

#ifdef HAVE_AVX2
#include "avx512.h"
#define BY_LEVEL(level, wide, other) ((level) == WITH_AVX512 ? (wide) : (other))
#else
#define BY_LEVEL(level, wide, other) (other)
#endif

/* Hashes the words of the next block. `carried` is the length of a word that the block before left unfinished. */
INLINE size_t next_words(Scratch *scratch, const uint8_t **text, const uint8_t *end, size_t *carried, uint64_t *words,
                         int level) {
    uint8_t *folded = scratch->folded + 8;
    size_t filled = (size_t)(fold(text, end, folded + *carried, folded + BLOCK) - folded);
    memset(folded + filled, 0, 64);
    int cut = *text < end && folded[filled - 1];
    uint32_t *edges = scratch->edges;
    size_t edge_count =
        BY_LEVEL(level, find_edges_avx512(folded, filled, edges), find_edges(folded, filled, edges, level)) - 2 * cut;
    size_t count = BY_LEVEL(level, hash_words_avx512(folded, edges, edge_count, words, scratch->hashes),
                            hash_words(folded, edges, edge_count, words));
    *carried = cut ? carry_word(folded, edges[edge_count], filled) : 0;
    return count;
}

/* `words` is spare room. */
INLINE void offer_shingles(const uint64_t *hashes, size_t count, uint64_t *words, Outlet outlet) {
    if (!outlet.every) return;
    for (size_t i = 0; i < count; i++) words[i] = hashes[i] ^ FLIP;
    outlet.sink(outlet.every, words, count);
}

/* Overwrites `words`, of which there are enough for a window. */
INLINE void winnow_block(uint64_t *words, size_t count, uint64_t *hashes, Outlet outlet, int level) {
    size_t shingles = count - SHINGLE + 1, kept;
    if (level == WITH_AVX512) {
        kept = BY_LEVEL(level, pick_avx512(words, count, hashes), 0);
        if (outlet.every) outlet.sink(outlet.every, words, shingles);
    } else {
        offer_shingles(hashes, hash_shingles(words, count, hashes), words, outlet);
        kept = keep_minima(hashes, shingles, words);
    }
    if (outlet.winnowed) outlet.sink(outlet.winnowed, hashes, kept);
}

INLINE size_t winnow_body(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet, int level) {
    const uint8_t *end = text + size;
    uint64_t *words = scratch->words, *hashes = scratch->hashes;
    size_t total = 0, held = 0, carried = 0;
    while (text < end) {
        size_t added = next_words(scratch, &text, end, &carried, words + held, level);
        total += added, held += added;
        if (held >= SURE_RUN) {
            uint64_t last[SURE_RUN - 1];
            memcpy(last, words + held - (SURE_RUN - 1), sizeof last);
            winnow_block(words, held, hashes, outlet, level);
            memcpy(words, last, sizeof last);
            held = SURE_RUN - 1;
        }
    }
    if (total >= SHINGLE && total < SURE_RUN) {
        size_t shingles = hash_shingles(words, held, hashes);
        offer_shingles(hashes, shingles, words, outlet);
        for (size_t i = shingles; --i;) hashes[0] = lesser(hashes[0], hashes[i]);
        hashes[0] ^= FLIP;
        if (outlet.winnowed) outlet.sink(outlet.winnowed, hashes, 1);
    }
    return total;
}

#ifdef HAVE_AVX2
__attribute__((target("avx2,bmi,bmi2,popcnt")))
static size_t winnow_avx2(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet, int widest) {
    if (widest == WITH_AVX512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return winnow_body(scratch, text, size, outlet, WITH_AVX512);
    return winnow_body(scratch, text, size, outlet, WITH_AVX2);
}
#endif

/* Hands the fingerprints of a text to `outlet`, and returns its number of words. */
static size_t winnow(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet, int widest) {
#ifdef HAVE_AVX2
    if (widest >= WITH_AVX2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
        return winnow_avx2(scratch, text, size, outlet, widest);
#endif
    return winnow_body(scratch, text, size, outlet, PLAIN);
}
