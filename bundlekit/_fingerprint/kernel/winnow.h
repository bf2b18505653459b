/* A text to its fingerprints, in blocks that stay in the first-level cache. */

#include "steps.h"

#ifdef HAVE_AVX
#include "avx2.h"
#include "avx512.h"
#endif

/* Takes a text's fingerprints a block at a time. They may repeat, and the sink may overwrite them. */
typedef void (*Sink)(void *context, uint64_t *fingerprints, size_t count);

/* `sink` gets a text's fingerprints with `winnowed`, all its shingles with `every`, and the hash of every PHRASE
   words with `phrases`. Any may be NULL. Without the first two, words are counted only until there are SURE_RUN. */
typedef struct { Sink sink; void *winnowed, *every, *phrases; } Outlet;

/* Folds from `*text` until it ends or `out` reaches `full`, which it may pass by up to 64 bytes. */
INLINE uint8_t *fold(const uint8_t **text, const uint8_t *end, uint8_t *out, const uint8_t *full, int level) {
    const uint8_t *at = *text;
    while (at < end && out < full) {
        if (*at >= 0x80) {
            at = fold_high_byte(at, end, &out);
        } else if (*at == '\\') {
            at = fold_escape(at, end, &out);
        } else {
            size_t plain = AT_LEVEL(level, fold_run, at, end, out, full);
            at += plain, out += plain;
        }
    }
    *text = at;
    return out;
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

/* Hashes the words of the next block. `carried` is the length of a word that the block before left unfinished. */
INLINE size_t next_words(Scratch *scratch, const uint8_t **text, const uint8_t *end, size_t *carried, uint64_t *words,
                         int level) {
    uint8_t *folded = scratch->folded;
    size_t filled = (size_t)(fold(text, end, folded + *carried, folded + BLOCK, level) - folded);
    memset(folded + filled, 0, 64);
    int cut = *text < end && folded[filled - 1];
    size_t edge_count = AT_LEVEL(level, find_edges, folded, filled, scratch->edges) - 2 * cut;
    size_t start = cut ? scratch->edges[edge_count] : 0;
    size_t count = AT_LEVEL(level, hash_words, scratch, edge_count, words);
    *carried = cut ? carry_word(folded, start, filled) : 0;
    return count;
}

/* A text too short for a window has one fingerprint. */
static void winnow_short(uint64_t *words, size_t count, uint64_t *hashes, Outlet outlet) {
    size_t shingles = hash_shingles(words, count, hashes);
    for (size_t i = 0; i < shingles; i++) words[i] = hashes[i] ^ FLIP, hashes[0] = lesser(hashes[0], hashes[i]);
    hashes[0] ^= FLIP;
    if (outlet.every) outlet.sink(outlet.every, words, shingles);
    if (outlet.winnowed) outlet.sink(outlet.winnowed, hashes, 1);
}

INLINE void hand_phrases(const uint64_t *words, size_t count, uint64_t *hashes, Outlet outlet) {
    uint64_t even = words[0] * SHINGLE_BASE + words[1], odd = words[1] * SHINGLE_BASE + words[2];
    for (size_t i = 0; i + PHRASE <= count; i++) {
        uint64_t pair = words[i + 2] * SHINGLE_BASE + words[i + 3];
        hashes[i] = even * (SHINGLE_BASE * SHINGLE_BASE) + pair;
        even = odd, odd = pair;
    }
    outlet.sink(outlet.phrases, hashes, count - PHRASE + 1);
}

INLINE size_t winnow_body(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet, int level) {
    const uint8_t *end = text + size;
    uint64_t *words = scratch->words, *hashes = scratch->hashes;
    size_t total = 0, held = 0, carried = 0;
    while (text < end) {
        size_t added = next_words(scratch, &text, end, &carried, words + held, level);
        total += added, held += added;
        if (outlet.phrases && held >= PHRASE) hand_phrases(words, held, hashes, outlet);
        if (held < SURE_RUN) continue;
        if (!outlet.winnowed && !outlet.every) break;
        uint64_t last[SURE_RUN - 1];
        memcpy(last, words + held - (SURE_RUN - 1), sizeof last);
        size_t kept = AT_LEVEL(level, pick, words, held, hashes);
        if (outlet.every) outlet.sink(outlet.every, words, held - SHINGLE + 1);
        if (outlet.winnowed) outlet.sink(outlet.winnowed, hashes, kept);
        memcpy(words, last, sizeof last);
        held = SURE_RUN - 1;
    }
    if (total >= SHINGLE && total < SURE_RUN) winnow_short(words, held, hashes, outlet);
    return total;
}

static size_t winnow_text(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet) {
    return winnow_body(scratch, text, size, outlet, PLAIN);
}

#ifdef HAVE_AVX
AVX2 size_t winnow_text_avx2(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet) {
    return winnow_body(scratch, text, size, outlet, WITH_AVX2);
}

AVX512 size_t winnow_text_avx512(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet) {
    return winnow_body(scratch, text, size, outlet, WITH_AVX512);
}
#endif

/* Hands the fingerprints of a text to `outlet`, and returns its number of words. */
static size_t winnow(Scratch *scratch, const uint8_t *text, size_t size, Outlet outlet, int level) {
    return AT_LEVEL(level, winnow_text, scratch, text, size, outlet);
}
