/* Finding a value among the postings: a filter turns nearly all away, and a directory leads to the rest. */

#ifdef __linux__
#include <sys/mman.h>
#endif

enum { CACHED_FILTER = 1 << 16 }; /* words */

/* Read-only once built, so threads share it. The first five arrays are those of scoring.py, and are borrowed. */
typedef struct {
    const uint64_t *values;
    const uint32_t *group_of, *group_starts, *members, *needed;
    size_t value_count, group_count, target_count, filter_mask;
    uint32_t least_needed;
    uint64_t *filter;
    uint32_t *directory; /* by a value's top bits, where those values start */
    int directory_shift;
} Table;

static size_t mask_for(size_t least, size_t size) {
    while (size < least) size *= 2;
    return size - 1;
}

/* Where `value` would be among `count` sorted ones, of which there is one at least. */
INLINE const uint64_t *nearest(const uint64_t *first, size_t count, uint64_t value) {
    for (; count > 1; count -= count / 2) first += first[count / 2] <= value ? count / 2 : 0;
    return first;
}

static int is_consistent(const Table *table, size_t member_count) {
    int sound = table->group_starts[table->group_count] == member_count && table->value_count < UINT32_MAX;
    for (size_t i = 1; i < table->value_count; i++) sound &= table->values[i - 1] < table->values[i];
    for (size_t i = 0; i < table->value_count; i++) sound &= table->group_of[i] < table->group_count;
    for (size_t i = 0; i < table->group_count; i++) sound &= table->group_starts[i] < table->group_starts[i + 1];
    for (size_t i = 0; i < member_count; i++) sound &= table->members[i] < table->target_count;
    return sound;
}

/* Zeros that will be read at random. With huge pages, that does not miss in the processor's page tables too. */
static void *scattered_zeros(size_t size) {
    uint8_t *memory = calloc(size, 1);
#ifdef MADV_HUGEPAGE
    size_t huge = 2 << 20, skipped = (0 - (uintptr_t)memory) % huge;
    if (memory && size >= skipped + huge) madvise(memory + skipped, (size - skipped) / huge * huge, MADV_HUGEPAGE);
#endif
    return memory;
}

/* Returns 0 if memory ran out. */
static int index_values(Table *table) {
    const uint64_t *values = table->values;
    size_t count = table->value_count, buckets = mask_for(count / 4, 512) + 1;
    size_t mask = table->filter_mask = buckets < CACHED_FILTER ? 2 * buckets - 1 : buckets - 1;
    table->directory_shift = 64 - lowest_bit(buckets);
    table->filter = scattered_zeros((mask + 1) * sizeof *table->filter);
    table->directory = calloc(buckets + 1, sizeof *table->directory);
    if (!table->filter || !table->directory) return 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 32 < count) prefetch(table->filter + filter_place(values + i + 32, mask));
        table->filter[filter_place(values + i, mask)] |= filter_bits(values[i]);
        table->directory[(values[i] >> table->directory_shift) + 1]++;
    }
    for (size_t i = 0; i < buckets; i++) table->directory[i + 1] += table->directory[i];
    table->least_needed = UINT32_MAX;
    for (size_t i = 0; i < table->group_starts[table->group_count]; i++) {
        uint32_t needed = table->needed[table->members[i]];
        if (needed < table->least_needed) table->least_needed = needed;
    }
    return 1;
}

/* Overwrites the first of `values` with the places in the table of those that it holds, and counts them. Each pass
   asks for the memory that the next one reads, so that the waits overlap. */
static size_t look_up(const Table *table, uint64_t *values, size_t count, int level) {
    const uint32_t *directory = table->directory;
    size_t mask = table->filter_mask, found = 0;
    int shift = table->directory_shift;
    if (mask >= CACHED_FILTER)
        for (size_t i = 0; i < count; i++) prefetch(table->filter + filter_place(values + i, mask));
    size_t likely = AT_LEVEL(level, sift, table->filter, mask, values, count);
    for (size_t i = 0; i < likely; i++) {
        const uint32_t *bucket = directory + (values[i] >> shift);
        prefetch(table->values + bucket[0] + (bucket[1] - bucket[0]) / 2);
    }
    for (size_t i = 0; i < likely; i++) {
        const uint32_t *bucket = directory + (values[i] >> shift);
        if (bucket[0] == bucket[1]) continue;
        const uint64_t *closest = nearest(table->values + bucket[0], bucket[1] - bucket[0], values[i]);
        if (*closest == values[i]) values[found++] = (uint64_t)(closest - table->values);
    }
    return found;
}
