/* Counting, document by document, the fingerprints shared with each target. scoring.py explains the groups. */

#include "blind.h"
#include "table.h"

#include "set.h"
#include "views.h"

enum { CROWDED = 64, MEMO_SLOTS = 4096 };

/* A pattern of hits on crowded groups, such as a licence header leaves. Once `keep` documents have shown it, no
   later one can rank for a target, or bring it a new value, on that pattern alone, so those are counted together at
   the end. */
typedef struct { uint64_t signature, seen, deferred; Vector hits; } Memo;

typedef struct {
    const Table *table;
    int level;
    size_t keep, group_count, target_count;
    uint64_t steps; /* how often a target was credited or looked for in a group */
    uint64_t *is_hit; /* a bit for each value */
    Vector hits; /* a value's place, and in the upper half 1 + the hit before it in the same group */
    uint32_t *groups, *targets; /* those that the document has touched */
    uint32_t *group_hits, *target_hits, *last_hits;
    uint8_t *is_first; /* for each target, whether the document is the first with one of its values */
    int covers;
    Set held; /* each target and value that a document with enough hits has had */
    uint32_t *best; /* for each target, the `keep` highest counts so far, falling */
    uint64_t *documents;
    Vector ranked, shared, firsts; /* as scoring.py describes them */
    Memo memos[MEMO_SLOTS], too_few;
    ScratchRoom room;
} Scorer;

static void probe(void *context, uint64_t *values, size_t count) {
    Scorer *scorer = context;
    count = look_up(scorer->table, values, count, scorer->level);
    if (!reserve(&scorer->hits, count)) return;
    for (size_t i = 0; i < count; i++) {
        uint64_t *word = scorer->is_hit + values[i] / 64, bit = 1ull << values[i] % 64;
        scorer->hits.items[scorer->hits.count] = values[i];
        scorer->hits.count += !(*word & bit);
        *word |= bit;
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
    scorer->steps += table->group_starts[group + 1] - table->group_starts[group];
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

static void note_crowded(Scorer *scorer, Memo *memo) {
    memo->hits.count = 0;
    for (size_t i = 0; i < scorer->group_count; i++) {
        uint64_t hit = (uint64_t)scorer->groups[i] << 32 | scorer->group_hits[scorer->groups[i]];
        if (is_crowded(scorer->table, scorer->groups[i])) append(&memo->hits, &hit, 1);
    }
}

/* The memo of the document's hits on crowded groups if they can be deferred, else NULL. */
static Memo *defer_crowded(Scorer *scorer) {
    uint64_t signature = 0, hits = 0;
    for (size_t i = 0; i < scorer->group_count; i++) {
        uint32_t group = scorer->groups[i];
        if (!is_crowded(scorer->table, group)) continue;
        for (uint64_t hit = scorer->last_hits[group]; hit; hit = scorer->hits.items[hit - 1] >> 32)
            signature += stir(stir((uint32_t)scorer->hits.items[hit - 1] + 1ull, SHINGLE_BASE), SHINGLE_BASE);
        hits += scorer->group_hits[group];
    }
    if (!signature || !scorer->keep) return NULL;
    /* A few common idioms come in endless patterns, but by themselves they count for no target. */
    if (hits < scorer->table->least_needed) {
        note_crowded(scorer, &scorer->too_few);
        return scorer->too_few.hits.failed ? NULL : &scorer->too_few;
    }
    Memo *memo = &scorer->memos[signature % MEMO_SLOTS];
    if (memo->signature != signature) {
        settle(scorer, memo);
        memo->signature = signature, memo->seen = 0;
        note_crowded(scorer, memo);
    }
    if (memo->seen++ < scorer->keep || memo->hits.failed) return NULL;
    memo->deferred++;
    return memo;
}

static int rank(Scorer *scorer, uint32_t target, uint32_t hits) {
    uint32_t *best = scorer->best + target * scorer->keep;
    if (!scorer->keep) return 1;
    size_t place = scorer->keep - 1;
    if (hits <= best[place]) return 0;
    for (; place && best[place - 1] < hits; place--) best[place] = best[place - 1];
    best[place] = hits;
    return 1;
}

/* Notes the document's values in `group` that are new to `target`. */
static void cover_group(Scorer *scorer, uint64_t document, uint32_t group, uint32_t target) {
    for (uint64_t hit = scorer->last_hits[group]; hit; hit = scorer->hits.items[hit - 1] >> 32) {
        uint64_t entry[3] = {document, target, (uint32_t)scorer->hits.items[hit - 1]};
        if (!insert(&scorer->held, (target + 1ull) << 32 | entry[2])) continue;
        append(&scorer->firsts, entry, 3);
        scorer->is_first[target] = 1;
    }
}

/* Only the targets with enough hits still have any. */
static void cover(Scorer *scorer, uint64_t document, const Memo *memo) {
    const Table *table = scorer->table;
    for (size_t i = 0; i < scorer->group_count; i++) {
        uint32_t group = scorer->groups[i];
        if (memo && is_crowded(table, group)) {
            for (size_t each = 0; each < scorer->target_count; each++)
                if (is_member(table, group, scorer->targets[each]))
                    cover_group(scorer, document, group, scorer->targets[each]);
            continue;
        }
        for (uint32_t each = table->group_starts[group]; each < table->group_starts[group + 1]; each++)
            if (scorer->target_hits[table->members[each]]) cover_group(scorer, document, group, table->members[each]);
    }
}

static void group_hits(Scorer *scorer) {
    for (size_t i = 0; i < scorer->hits.count; i++) {
        uint32_t group = scorer->table->group_of[scorer->hits.items[i]];
        if (!scorer->group_hits[group]++) scorer->groups[scorer->group_count++] = group;
        else scorer->hits.items[i] |= (uint64_t)scorer->last_hits[group] << 32;
        scorer->last_hits[group] = (uint32_t)i + 1;
    }
}

/* Adds the deferred hits, and forgets the targets that still have too few. */
static void keep_matched(Scorer *scorer, const Memo *memo) {
    const Table *table = scorer->table;
    size_t kept = 0;
    for (size_t each = 0; each < scorer->target_count; each++) {
        uint32_t target = scorer->targets[each], deferred = 0;
        scorer->steps += memo ? memo->hits.count : 0;
        for (size_t i = 0; memo && i < memo->hits.count; i++)
            if (is_member(table, (uint32_t)(memo->hits.items[i] >> 32), target))
                deferred += (uint32_t)memo->hits.items[i];
        if ((scorer->target_hits[target] += deferred) < table->needed[target]) {
            scorer->target_hits[target] = 0;
            continue;
        }
        scorer->documents[target] += deferred < table->needed[target];
        scorer->targets[kept++] = target;
    }
    scorer->target_count = kept;
}

/* Turns the hits that `probe` gathered into counts for each target. Returns whether the document was ranked. */
static int score_document(Scorer *scorer, uint64_t document) {
    const Table *table = scorer->table;
    if (scorer->hits.count < table->least_needed) return 0;
    size_t before = scorer->ranked.count;
    group_hits(scorer);
    const Memo *memo = defer_crowded(scorer);
    for (size_t i = 0; i < scorer->group_count; i++) {
        uint32_t group = scorer->groups[i];
        if (!memo || !is_crowded(table, group)) credit_members(scorer, group, scorer->group_hits[group]);
    }
    keep_matched(scorer, memo);
    if (scorer->covers && scorer->target_count) cover(scorer, document, memo);
    while (scorer->group_count) scorer->group_hits[scorer->groups[--scorer->group_count]] = 0;
    while (scorer->target_count) {
        uint32_t target = scorer->targets[--scorer->target_count];
        uint64_t entry[3] = {document, target, scorer->target_hits[target]};
        if (rank(scorer, target, (uint32_t)entry[2]) | scorer->is_first[target]) append(&scorer->ranked, entry, 3);
        scorer->target_hits[target] = scorer->is_first[target] = 0;
    }
    return scorer->ranked.count > before;
}

static void clear_hits(Scorer *scorer, uint64_t document, int is_listed) {
    while (scorer->hits.count) {
        uint64_t entry[2] = {document, (uint32_t)scorer->hits.items[--scorer->hits.count]};
        scorer->is_hit[entry[1] / 64] = 0;
        if (is_listed) append(&scorer->shared, entry, 2);
    }
    scorer->ranked.failed |= scorer->hits.failed | scorer->held.failed;
}

/* The scorers of one scan, and what else they are shown, as `Sought` in scoring.py has it. */
typedef struct { Scorer *large, *small, *phrases; int blind, numbers; } Scan;

INLINE Scorer *if_used(Scorer *scorer) { return scorer->table->value_count ? scorer : NULL; }

static size_t probe_text(const Scan *scan, const uint8_t *text, size_t size, Scorer *phrases) {
    Scorer *large = scan->large;
    Scratch *scratch = scratch_in(&large->room);
    size_t words = winnow(scratch, text, size, (Outlet){probe, large, if_used(scan->small), phrases}, large->level);
    if (scan->blind) large->hits.failed |= !winnow_blind(scratch, text, size, probe, large, large->level);
    if (scan->numbers)
        large->hits.failed |= !winnow_numbers(scratch, text, size, (Outlet){probe, scan->small}, large->level);
    return words;
}

static void probe_view(void *scan, const uint8_t *view, size_t size) { probe_text(scan, view, size, NULL); }

/* Scores one document on every channel, and returns its number of words. */
static size_t score_text(Scan *scan, const uint8_t *text, size_t size, uint64_t document) {
    size_t words = probe_text(scan, text, size, if_used(scan->phrases));
    scan->large->hits.failed |= !show_views((Viewer){probe_view, scan, scan->large->level}, text, size);
    int is_ranked = score_document(scan->large, document) | score_document(scan->small, document);
    score_document(scan->phrases, document);
    clear_hits(scan->large, document, is_ranked);
    clear_hits(scan->small, document, 0), clear_hits(scan->phrases, document, 0);
    return words;
}
