/* The identifier-blind channel: tokens to fingerprints (FP-21 to FP-23). */

#include "tokens.h"

#ifdef HAVE_AVX
#include "tokens_avx2.h"
#define tokenise_avx512 tokenise_avx2
#endif

/* A tally starts at BIAS, so that the top bit of each count tells whether it has reached its threshold. */
#define FROM(least, count) ((uint64_t)(128 - (least)) << (count))
#define BIAS (FROM(MAX_IMPORTS + 1, IMPORTS) | FROM(1, LOGIC) | FROM(1, BRACKETS) | \
              FROM(1, BINDERS) | FROM(MIN_OPENERS, OPENERS))
INLINE int is_dull(uint64_t tally) { return (tally & 0x8080808080ull) != 0x8080808000ull; }

/* The hash of each shingle of `count` tokens, as `keep_minima` takes them. */
INLINE size_t hash_token_shingles(const uint8_t *tokens, size_t count, uint64_t *hashes) {
    uint64_t hash = 0, tally = BIAS;
    for (int i = 0; i < BLIND_SHINGLE - 1; i++)
        hash = (hash + entering[tokens[i]]) * SHINGLE_BASE, tally += tallies[tokens[i]];
    for (size_t i = 0; i + BLIND_SHINGLE <= count; i++) {
        uint8_t newest = tokens[i + BLIND_SHINGLE - 1];
        hash += entering[newest], tally += tallies[newest];
        hashes[i] = ((hash ^ hash >> 32) | (0 - (uint64_t)is_dull(tally))) ^ FLIP;
        hash = hash * SHINGLE_BASE - leaving[tokens[i]], tally -= tallies[tokens[i]];
    }
    return count - BLIND_SHINGLE + 1;
}

#ifdef HAVE_AVX
/* For 32 shingles in a row, a bit for each that has `least` or more of the tokens among 63 whose bits are given. */
INLINE uint32_t has_at_least(uint64_t bits, int least) {
    uint64_t two = 0, three = 0;
    for (int step = 1; step < BLIND_SHINGLE; step *= 2) {
        three |= three >> step | (two & bits >> step) | (bits & two >> step);
        two |= two >> step | (bits & bits >> step);
        bits |= bits >> step;
    }
    return (uint32_t)(least == 1 ? bits : least == 2 ? two : three);
}

/* The tallies are taken 32 at a time, and a stretch that is all dull is not hashed. */
AVX2 size_t hash_token_shingles_avx2(const uint8_t *tokens, size_t count, uint64_t *hashes) {
    uint64_t hash = 0;
    int is_rolling = 0;
    for (size_t first = 0; first + BLIND_SHINGLE <= count; first += 32) {
        const uint8_t *at = tokens + first;
        uint64_t *out = hashes + first, imports = bits_of(at, (char)IMPORT);
        uint64_t keywords = joined_bits(LOAD(at), LOAD(at + 32));
        uint32_t telling = has_at_least(bits_in(LOGIC_MARKS, at) | (keywords & ~imports), 1) &
                           has_at_least(bits_in(BRACKET_MARKS, at), 1) & has_at_least(bits_in(BINDER_MARKS, at), 1) &
                           has_at_least(bits_in(OPENER_MARKS, at), MIN_OPENERS);
        if (imports) telling &= ~has_at_least(imports, MAX_IMPORTS + 1);
        if (!telling) {
            for (int i = 0; i < 32; i++) out[i] = DULL ^ FLIP;
            is_rolling = 0;
            continue;
        }
        if (!is_rolling++) {
            hash = 0;
            for (int i = 0; i < BLIND_SHINGLE; i++) hash = hash * SHINGLE_BASE + entering[at[i]];
        }
#pragma GCC unroll 8
        for (int i = 0; i < 32; i++) {
            out[i] = hash ^ hash >> 32 ^ FLIP;
            hash = hash * SHINGLE_BASE + (entering[at[i + BLIND_SHINGLE]] - leaving[at[i]]);
        }
        for (uint32_t dull = ~telling; dull; dull &= dull - 1) out[lowest_bit(dull)] = DULL ^ FLIP;
    }
    return count - BLIND_SHINGLE + 1;
}
#define hash_token_shingles_avx512 hash_token_shingles_avx2
#endif

INLINE int blind_body(Scratch *scratch, const uint8_t *text, size_t size, Sink sink, void *context, int level) {
    if (size < BLIND_RUN) return 1;
    uint8_t *tokens = malloc(size + 2 * PADDING);
    if (!tokens) return 0;
    uint8_t *end = unescape(text, text + size, tokens + PADDING);
    memset(end, '\n', PADDING);
    size_t total = (size_t)(AT_LEVEL(level, tokenise, tokens + PADDING, end, tokens) - tokens);
    uint64_t *hashes = scratch->hashes;
    for (size_t first = 0; first + BLIND_RUN <= total; first += TOKEN_BLOCK - (BLIND_RUN - 1)) {
        size_t count = total - first < TOKEN_BLOCK ? total - first : TOKEN_BLOCK, kept = 0;
        count = AT_LEVEL(level, hash_token_shingles, tokens + first, count, hashes);
        count = AT_LEVEL(level, keep_minima, hashes, count);
        for (size_t i = 0; i < count; i++) {
            hashes[kept] = hashes[i];
            kept += hashes[i] != DULL;
        }
        if (kept) sink(context, hashes, kept);
    }
    free(tokens);
    return 1;
}

static int blind_text(Scratch *scratch, const uint8_t *text, size_t size, Sink sink, void *context) {
    return blind_body(scratch, text, size, sink, context, PLAIN);
}

#ifdef HAVE_AVX
AVX2 int blind_text_avx2(Scratch *scratch, const uint8_t *text, size_t size, Sink sink, void *context) {
    return blind_body(scratch, text, size, sink, context, WITH_AVX2);
}
#define blind_text_avx512 blind_text_avx2 /* Most of the work goes a token at a time. */
#endif

/* Hands the blind fingerprints of a text to `sink`. Returns 0 if memory ran out. */
static int winnow_blind(Scratch *scratch, const uint8_t *text, size_t size, Sink sink, void *context, int level) {
    return AT_LEVEL(level, blind_text, scratch, text, size, sink, context);
}
