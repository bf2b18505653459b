/* Counting, document by document, the fingerprints shared with each target. postings.py explains the groups. */

#include <stdlib.h>

#include "winnow.h"

enum { CROWDED = 64, MEMO_SLOTS = 4096, PATTERNS = 1024 };

/* Read-only once built, so threads share it. */
typedef struct {
    size_t value_count, group_count, target_count, filter_mask, slot_mask;
    uint64_t *values, *filter;
    uint64_t patterns[PATTERNS]; /* of a few bits each: one load is cheaper than the shifts */
    uint32_t *slots; /* 1 + an index into `values`, or 0 */
    uint32_t *group_of, *group_starts, *members, *needed;
} Table;

typedef struct { uint64_t *items; size_t count, room; int failed; } Vector;

/* A pattern of hits on crowded groups, such as a licence header leaves. Once `keep` documents have shown it, no
   later one can rank for a target on that pattern alone, so those are counted together at the end. */
typedef struct { uint64_t signature, seen, deferred; Vector hits; } Memo;

typedef struct {
    const Table *table;
    size_t keep, hit_count, group_count, target_count;
    uint8_t *is_hit;
    uint32_t *hits, *groups, *targets; /* those that the document has touched */
    uint32_t *group_hits, *target_hits;
    uint32_t *best; /* for each target, the `keep` highest counts so far, falling */
    uint64_t *documents;
    Vector ranked; /* document, target, hits */
    Memo memos[MEMO_SLOTS];
    Scratch scratch;
} Scorer;

static void append(Vector *vector, const uint64_t *items, size_t count) {
    if (vector->count + count > vector->room) {
        size_t room = 2 * (vector->count + count);
        uint64_t *grown = realloc(vector->items, room * sizeof *grown);
        if (!grown) {
            vector->failed = 1;
            return;
        }
        vector->items = grown, vector->room = room;
    }
    memcpy(vector->items + vector->count, items, count * sizeof *items);
    vector->count += count;
}

/* A fingerprint is the least of several hashes, so only its lower bits are evenly spread. */
INLINE uint64_t filter_bits(const Table *table, uint64_t value) { return table->patterns[value % PATTERNS]; }

static void index_values(Table *table) {
    for (uint64_t i = 0; i < PATTERNS; i++)
        for (uint64_t hash = stir(stir(i + 1, HEAD_MULTIPLIER), TAIL_MULTIPLIER), bit = 0; bit < 4; bit++, hash >>= 6)
            table->patterns[i] |= 1ull << (hash & 63);
    for (size_t i = 0; i < table->value_count; i++) {
        uint64_t value = table->values[i];
        table->filter[value >> 18 & table->filter_mask] |= filter_bits(table, value);
        size_t slot = value >> 18 & table->slot_mask;
        while (table->slots[slot]) slot = (slot + 1) & table->slot_mask;
        table->slots[slot] = (uint32_t)i + 1;
    }
}

static void probe(void *context, uint64_t *values, size_t count) {
    Scorer *scorer = context;
    const Table *table = scorer->table;
    const uint64_t *filter = table->filter;
    size_t likely = 0, mask = table->filter_mask;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint64_t value = values[i], bits = filter_bits(table, value);
        if (!(bits & ~filter[value >> 18 & mask])) values[likely++] = value;
    }
    for (size_t i = 0; i < likely; i++) {
        size_t slot = values[i] >> 18 & table->slot_mask;
        while (table->slots[slot] && table->values[table->slots[slot] - 1] != values[i])
            slot = (slot + 1) & table->slot_mask;
        uint32_t found = table->slots[slot];
        if (found-- && !scorer->is_hit[found]) {
            scorer->is_hit[found] = 1;
            scorer->hits[scorer->hit_count++] = found;
        }
    }
}

static int is_crowded(const Table *table, uint32_t group) {
    return table->group_starts[group + 1] - table->group_starts[group] > CROWDED;
}

static int is_member(const Table *table, uint32_t group, uint32_t target) {
    const uint32_t *first = table->members + table->group_starts[group];
    for (size_t count = table->group_starts[group + 1] - table->group_starts[group]; count > 1; count -= count / 2)
        first += first[count / 2] <= target ? count / 2 : 0;
    return *first == target;
}

static void credit_members(Scorer *scorer, uint32_t group, uint32_t hits) {
    const Table *table = scorer->table;
    for (uint32_t i = table->group_starts[group]; i < table->group_starts[group + 1]; i++) {
        uint32_t target = table->members[i];
        if (!scorer->target_hits[target]) scorer->targets[scorer->target_count++] = target;
        scorer->target_hits[target] += hits;
    }
}

static void settle(Scorer *scorer, Memo *memo) {
    if (!memo->deferred) return;
    for (size_t i = 0; i < memo->hits.count; i++)
        credit_members(scorer, (uint32_t)(memo->hits.items[i] >> 32), (uint32_t)memo->hits.items[i]);
    while (scorer->target_count) {
        uint32_t target = scorer->targets[--scorer->target_count];
        if (scorer->target_hits[target] >= scorer->table->needed[target]) scorer->documents[target] += memo->deferred;
        scorer->target_hits[target] = 0;
    }
    memo->deferred = 0;
}

/* The memo of the document's hits on crowded groups if they can be deferred, else NULL. */
static Memo *defer_crowded(Scorer *scorer) {
    uint64_t signature = 0;
    for (size_t i = 0; i < scorer->group_count; i++) {
        uint32_t group = scorer->groups[i];
        if (is_crowded(scorer->table, group))
            signature += stir(stir((uint64_t)group << 32 | scorer->group_hits[group], SHINGLE_BASE), SHINGLE_BASE);
    }
    if (!signature) return NULL;
    Memo *memo = &scorer->memos[signature % MEMO_SLOTS];
    if (memo->signature != signature) {
        settle(scorer, memo);
        memo->signature = signature, memo->seen = memo->hits.count = 0;
        for (size_t i = 0; i < scorer->group_count; i++) {
            uint64_t hit = (uint64_t)scorer->groups[i] << 32 | scorer->group_hits[scorer->groups[i]];
            if (is_crowded(scorer->table, scorer->groups[i])) append(&memo->hits, &hit, 1);
        }
    }
    if (memo->seen++ < scorer->keep || memo->hits.failed) return NULL;
    memo->deferred++;
    return memo;
}

static void rank(Scorer *scorer, uint64_t document, uint32_t target, uint32_t hits) {
    uint32_t *best = scorer->best + target * scorer->keep;
    size_t place = scorer->keep - 1;
    if (hits <= best[place]) return;
    for (; place && best[place - 1] < hits; place--) best[place] = best[place - 1];
    best[place] = hits;
    uint64_t entry[3] = {document, target, hits};
    append(&scorer->ranked, entry, 3);
}

/* Turns the hits that `probe` gathered into counts for each target, and clears them. */
static void score_document(Scorer *scorer, uint64_t document) {
    const Table *table = scorer->table;
    while (scorer->hit_count) {
        uint32_t found = scorer->hits[--scorer->hit_count], group = table->group_of[found];
        scorer->is_hit[found] = 0;
        if (!scorer->group_hits[group]++) scorer->groups[scorer->group_count++] = group;
    }
    const Memo *memo = defer_crowded(scorer);
    while (scorer->group_count) {
        uint32_t group = scorer->groups[--scorer->group_count];
        if (!memo || !is_crowded(table, group)) credit_members(scorer, group, scorer->group_hits[group]);
        scorer->group_hits[group] = 0;
    }
    while (scorer->target_count) {
        uint32_t target = scorer->targets[--scorer->target_count], deferred = 0;
        for (size_t i = 0; memo && i < memo->hits.count; i++)
            if (is_member(table, (uint32_t)(memo->hits.items[i] >> 32), target))
                deferred += (uint32_t)memo->hits.items[i];
        uint32_t hits = scorer->target_hits[target] + deferred;
        scorer->target_hits[target] = 0;
        if (hits < table->needed[target]) continue;
        scorer->documents[target] += deferred < table->needed[target];
        rank(scorer, document, target, hits);
    }
}
