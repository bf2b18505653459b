/* The other ways to read a corpus document, as reference.py defines them. */

#include "markup.h"
#include "prefixes.h"

enum { REACH = 1024 };

static void show_without_markup(Viewer *viewer, const uint8_t *start, const uint8_t *stop) {
    uint8_t *view = malloc((size_t)(stop - start));
    viewer->lines.failed |= !view;
    if (!view) return;
    size_t size = (size_t)(without_markup(start, stop, view) - view);
    viewer->show(viewer->context, view, size);
    AT_LEVEL(viewer->level, show_without_prefixes, viewer, view, size);
    free(view);
}

/* Returns 0 if memory ran out. */
static int show_views(Viewer viewer, const uint8_t *text, size_t size) {
    const uint8_t *end = text + size;
    AT_LEVEL(viewer.level, show_without_prefixes, &viewer, text, size);
    for (const uint8_t *clue = AT_LEVEL(viewer.level, next_clue, text, end), *last; clue < end;) {
        const uint8_t *start = clue - text > REACH ? clue - REACH : text;
        do last = clue, clue = AT_LEVEL(viewer.level, next_clue, clue + 1, end);
        while (clue < end && clue - last <= 2 * REACH);
        show_without_markup(&viewer, start, end - last > REACH ? last + REACH : end);
    }
    free(viewer.lines.items);
    return !viewer.lines.failed;
}

static const uint8_t *next_digit(const uint8_t *at, const uint8_t *end) {
#ifdef HAVE_SSE2
    for (; end - at >= 16; at += 16) {
        int found = _mm_movemask_epi8(bytes_within(_mm_loadu_si128((const __m128i *)at), '0', '9'));
        if (found) return at + lowest_bit((uint64_t)found);
    }
#endif
    while (at < end && !is_digit(*at)) at++;
    return at;
}

/* Hands the fingerprints of a text's runs of digits to `outlet`. Returns 0 if memory ran out. */
static int winnow_numbers(Scratch *scratch, const uint8_t *at, size_t size, Outlet outlet, int level) {
    const uint8_t *end = at + size;
    uint8_t *view = malloc(size + size / 2 + 2), *out = view;
    if (!view) return 0;
    while ((at = next_digit(at, end)) < end)
        for (*out++ = ' ', *out++ = 'n'; at < end && is_digit(*at);) *out++ = *at++;
    winnow(scratch, view, (size_t)(out - view), outlet, level);
    free(view);
    return 1;
}
