/* A set of numbers other than 0, which grows. */

typedef struct { uint64_t *slots; size_t count, mask; int failed; } Set;

INLINE uint64_t *slot_for(const Set *set, uint64_t key) {
    size_t place = stir(key, HEAD_MULTIPLIER) & set->mask;
    while (set->slots[place] && set->slots[place] != key) place = (place + 1) & set->mask;
    return set->slots + place;
}

static void widen(Set *set) {
    Set wider = {.count = set->count, .mask = mask_for(4 * set->count, 1024)};
    wider.slots = calloc(wider.mask + 1, sizeof *wider.slots);
    if ((set->failed = !wider.slots)) return;
    for (size_t i = 0; set->count && i <= set->mask; i++)
        if (set->slots[i]) *slot_for(&wider, set->slots[i]) = set->slots[i];
    free(set->slots);
    *set = wider;
}

/* Whether `key` is new. */
static int insert(Set *set, uint64_t key) {
    if (2 * set->count >= set->mask) widen(set);
    if (set->failed) return 0;
    uint64_t *slot = slot_for(set, key);
    if (*slot) return 0;
    *slot = key, set->count++;
    return 1;
}
