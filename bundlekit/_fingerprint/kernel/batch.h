/* What an index keeps of each document of a batch. */

#include "digests.h"

enum { WORDS, SHINGLES, BLIND, FEW_WORDS, WORD_HASHES, NUMBERS };
enum { UNWRAPPED = 8, VIEWS_ALONE = 16 }; /* are added to one of those */
enum { PERMUTATIONS = 64 };

static void collect(void *context, uint64_t *values, size_t count) { append(context, values, count); }

typedef struct { Scratch *scratch; int channel, level; Vector *values; size_t words; } Gathering;

static void gather_view(void *context, const uint8_t *text, size_t size) {
    Gathering *to = context;
    Vector *values = to->values;
    if (to->channel == BLIND) {
        values->failed |= !winnow_blind(to->scratch, text, size, collect, values, to->level);
    } else if (to->channel == NUMBERS) {
        values->failed |= !winnow_numbers(to->scratch, text, size, (Outlet){collect, values}, to->level);
    } else if (to->channel == WORD_HASHES) {
        const uint8_t *end = text + size;
        for (size_t carried = 0; text < end;)
            append(values, to->scratch->words,
                   next_words(to->scratch, &text, end, &carried, to->scratch->words, PLAIN));
    } else {
        Outlet outlet = {collect, to->channel == WORDS ? values : NULL, to->channel == SHINGLES ? values : NULL};
        to->words = winnow(to->scratch, text, size, outlet, to->level);
    }
}

/* Appends a text's values on one channel, and returns its number of words. FEW_WORDS only counts, and not far. */
static size_t gather(Scratch *scratch, const uint8_t *text, size_t size, int channel, int level, Vector *values) {
    Gathering gathering = {scratch, channel % UNWRAPPED, level, values};
    if (!(channel & VIEWS_ALONE)) gather_view(&gathering, text, size);
    size_t words = gathering.words;
    if (channel >= UNWRAPPED) values->failed |= !show_views((Viewer){gather_view, &gathering, level}, text, size);
    return words;
}

/* Keeps the first of each value from `first` on. `spare` is room that lasts from one call to the next. */
static void drop_repeats(Vector *values, size_t first, Vector *spare) {
    if (values->count - first < 2) return;
    size_t mask = mask_for(2 * (values->count - first), 16), kept = first;
    values->failed |= !reserve(spare, mask + 1);
    if (values->failed) return;
    uint64_t *slots = memset(spare->items, 0, (mask + 1) * sizeof *slots), *items = values->items;
    int has_zero = 0; /* That value cannot be told from a free slot. */
    for (size_t i = first; i < values->count; i++) {
        uint64_t value = items[i];
        size_t slot = value >> 8 & mask;
        while ((slots[slot] != 0) & (slots[slot] != value)) slot = (slot + 1) & mask;
        items[kept] = value;
        kept += value ? !slots[slot] : !has_zero;
        slots[slot] = value, has_zero |= !value;
    }
    values->count = kept;
}

/* The MinHash signature of one set, as index/minhash.py defines it. `terms` are the factors, then the addends. */
INLINE void sign_set(const uint64_t *values, size_t count, const uint32_t *terms, uint32_t *signature) {
    uint32_t least[PERMUTATIONS];
    memset(least, 0xFF, sizeof least);
    for (size_t i = 0; i < count; i++) {
        uint32_t mixed = (uint32_t)values[i];
        mixed = (mixed ^ mixed >> 16) * 0x85EBCA6Bu;
        mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35u;
        mixed ^= mixed >> 16;
        for (int row = 0; row < PERMUTATIONS; row++) {
            uint32_t permuted = mixed * terms[row] + terms[PERMUTATIONS + row];
            least[row] = permuted < least[row] ? permuted : least[row];
        }
    }
    memcpy(signature, least, sizeof least);
}

#ifdef HAVE_AVX
AVX2 void sign_set_avx2(const uint64_t *values, size_t count, const uint32_t *terms, uint32_t *signature) {
    sign_set(values, count, terms, signature);
}

AVX512 void sign_set_avx512(const uint64_t *values, size_t count, const uint32_t *terms, uint32_t *signature) {
    sign_set(values, count, terms, signature);
}
#endif
