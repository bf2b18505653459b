/* Finding runs of lines that start alike, and taking their prefixes off, as reference.py defines. */

#include "lines.h"

enum { FEWEST_LINES = 6, MANY_LINES = 32, LONG_TEXT = 100, FEWEST_IN_LONG_TEXT = 10 };

/* `show` is given each view of a text. */
typedef struct {
    void (*show)(void *context, const uint8_t *view, size_t size);
    void *context;
    int level;
    Vector lines;
} Viewer;

/* For each of `count` lines, the most units that all the lines of some window around it share. */
static void prefix_lengths(const uint8_t *agreed, size_t count, size_t window, uint8_t *lengths) {
    size_t pairs = (window < count ? window : count) - 1;
    memset(lengths, 0, count);
    for (size_t first = 0; first + pairs < count; first++) {
        uint8_t shared = 255;
        for (size_t i = first; i < first + pairs; i++) shared = agreed[i] < shared ? agreed[i] : shared;
        for (size_t i = first; i <= first + pairs; i++) lengths[i] = shared > lengths[i] ? shared : lengths[i];
    }
}

static void show_stripped(Viewer *viewer, const uint8_t *text, const uint64_t *lines, size_t count, int by,
                          const uint8_t *lengths, uint8_t *view) {
    size_t size = 0;
    int has_letter = 0;
    for (size_t i = 0; i < count; i++) {
        Units units = units_of(text, lines[i]);
        const uint8_t *at = units.at;
        for (int unit = 0; unit < lengths[i]; unit++) next_unit(&units, by);
        for (; !has_letter && at < units.at; at++) has_letter = *at > 127 || is_letter(*at);
        size_t rest = (size_t)(text + (lines[i + 1] >> 8) - units.at);
        memcpy(view + size, units.at, rest);
        size += rest;
    }
    if (has_letter) viewer->show(viewer->context, view, size);
}

INLINE size_t fewest_lines(const Viewer *viewer) {
    return viewer->lines.count > LONG_TEXT ? FEWEST_IN_LONG_TEXT : FEWEST_LINES;
}

/* Shows the views of each run among `count` lines whose hints agree. */
static void show_runs(Viewer *viewer, const uint8_t *text, const uint64_t *lines, size_t count, int by) {
    uint8_t *agreed = malloc(3 * count + (size_t)((lines[count] >> 8) - (lines[0] >> 8)));
    viewer->lines.failed |= !agreed;
    if (!agreed) return;
    uint8_t *few = agreed + count, *many = few + count, *view = many + count;
    for (size_t first = 0, size; first + fewest_lines(viewer) <= count; first += size) {
        const uint64_t *run = lines + first;
        for (size = 1; first + size < count && (agreed[size - 1] = (uint8_t)agreement(text, run + size - 1, by));)
            size++;
        if (size < fewest_lines(viewer)) continue;
        prefix_lengths(agreed, size, FEWEST_LINES, few);
        show_stripped(viewer, text, run, size, by, few, view);
        prefix_lengths(agreed, size, MANY_LINES, many);
        if (memcmp(few, many, size)) show_stripped(viewer, text, run, size, by, many, view);
        memset(few, 1, size);
        if (memcmp(few, many, size)) show_stripped(viewer, text, run, size, by, few, view);
    }
    free(agreed);
}

INLINE int may_agree(uint32_t one, uint32_t other) {
    return (one != NO_HINT) & (other != NO_HINT) & ((one == other) | (one == ANY_HINT) | (other == ANY_HINT));
}

/* Goes back from the end of the first place where a run could lie, and so passes over most lines. */
INLINE void find_runs(Viewer *viewer, const uint8_t *text, const uint8_t *end, int by, int level) {
    const uint64_t *lines = viewer->lines.items;
#define HINT(line) AT_LEVEL(level, hint, text, end, lines[line], by)
    for (size_t first = 0, last; (last = first + fewest_lines(viewer) - 1) + 1 < viewer->lines.count;) {
        size_t back = last;
        uint32_t latest = HINT(last), one, other = latest;
        while (back > first && may_agree(one = HINT(back - 1), other)) back--, other = one;
        if (back == first) {
            while (may_agree(latest, one = HINT(last + 1))) last++, latest = one;
            show_runs(viewer, text, lines + first, last + 1 - first, by);
        }
        first = back == first ? last + 1 : back;
    }
}

INLINE void prefixes_body(Viewer *viewer, const uint8_t *text, size_t size, int level) {
    find_lines(&viewer->lines, text, size, level);
    if (viewer->lines.failed) return;
    find_runs(viewer, text, text + size, BY_WORDS, level);
    find_runs(viewer, text, text + size, BY_FIELDS, level);
}

static void show_without_prefixes(Viewer *viewer, const uint8_t *text, size_t size) {
    prefixes_body(viewer, text, size, PLAIN);
}

#ifdef HAVE_AVX
AVX2 void show_without_prefixes_avx2(Viewer *viewer, const uint8_t *text, size_t size) {
    prefixes_body(viewer, text, size, WITH_AVX2);
}
#define show_without_prefixes_avx512 show_without_prefixes_avx2
#endif
