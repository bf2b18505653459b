/* Finding runs of lines that start alike, and taking their prefixes off, as views.py defines. */

enum { LONG_LINE = 200, LINE_HEAD = 255, FEWEST_LINES = 6, MANY_LINES = 32 };
enum { BY_WORDS, BY_FIELDS };

/* `show` is given each view of a text. `lines` has, for each, its start and in the lowest byte its head's length. */
typedef struct { void (*show)(void *context, const uint8_t *view, size_t size); void *context; Vector lines; } Viewer;

typedef struct { const uint8_t *at, *end, *text; size_t size; int separator, varies; } Units;

INLINE void add_line(Vector *lines, const uint8_t *text, const uint8_t *start, const uint8_t *stop) {
    size_t size = (size_t)(stop - start);
    if (!size || (size == 1 && *start == '\r') || (size == 2 && start[0] == '\\' && start[1] == 'r')) return;
    if (!reserve(lines, 1)) return;
    lines->items[lines->count++] = (uint64_t)(start - text) << 8 | (size < LINE_HEAD ? size : LINE_HEAD);
}

INLINE void add_lines(Vector *lines, const uint8_t *text, const uint8_t *start, const uint8_t *stop) {
    const uint8_t *at = stop - start > LONG_LINE ? start : stop, *slash;
    while (at < stop && (slash = memchr(at, '\\', (size_t)(stop - at)))) {
        at = past_backslashes(slash, stop);
        if (at < stop && *at == 'n') add_line(lines, text, start, slash), start = ++at;
    }
    add_line(lines, text, start, stop);
}

/* The last line is an empty one at the end. */
static void find_lines(Vector *lines, const uint8_t *text, size_t size) {
    const uint8_t *start = text, *at = text, *end = text + size;
    lines->count = 0;
#ifdef HAVE_SSE2
    for (; end - at >= 64; at += 64) {
        uint64_t feeds = 0;
        for (int i = 0; i < 64; i += 16)
            feeds |= (uint64_t)_mm_movemask_epi8(bytes_are(_mm_loadu_si128((const __m128i *)(at + i)), '\n')) << i;
        for (; feeds; feeds &= feeds - 1)
            add_lines(lines, text, start, at + lowest_bit(feeds)), start = at + lowest_bit(feeds) + 1;
    }
#endif
    for (; at < end; at++)
        if (*at == '\n') add_lines(lines, text, start, at), start = at + 1;
    add_lines(lines, text, start, end);
    uint64_t last = (uint64_t)size << 8;
    append(lines, &last, 1);
}

enum { IN_WORD = 1, IS_DIGIT = 2, IS_LOWER = 4, ENDS_FIELD = 8 };
static uint8_t prefix_classes[256];

static void prepare_prefixes(void) {
    for (int byte = 1; byte < 256; byte++)
        prefix_classes[byte] = (uint8_t)((byte > 127 || fold_ascii((uint32_t)byte) ? IN_WORD : 0) |
                                         (is_digit((uint8_t)byte) ? IS_DIGIT : 0) |
                                         (byte > 127 || WITHIN(byte, 'a', 'z') ? IS_LOWER : 0) |
                                         (strchr(":|)]>\t-", byte) ? ENDS_FIELD : 0));
}

INLINE Units units_of(const uint8_t *text, uint64_t line) {
    Units units = {text + (line >> 8), text + (line >> 8) + (line & 255)};
    while (units.end - units.at >= 4 && !memcmp(units.at, "    ", 4)) units.at += 4;
    while (units.at < units.end && (*units.at == ' ' || *units.at == '\t')) units.at++;
    return units;
}

INLINE int is_level(const uint8_t *word) {
    static const char LEVELS[][5] = {"trac", "debu", "info", "noti", "warn", "erro", "crit", "fata"};
    uint32_t head, level, found = 0;
    memcpy(&head, word, 4);
    for (size_t i = 0; i < sizeof LEVELS / sizeof *LEVELS; i++)
        memcpy(&level, LEVELS[i], 4), found |= (head | 0x20202020) == level;
    return (int)found;
}

INLINE int next_word(Units *units) {
    const uint8_t *at = units->at, *end = units->end;
    int seen = 0;
    while (at < end && !(prefix_classes[*at] & IN_WORD)) at += 1 + (*at == '\\' && at + 1 < end && at[1] == 't');
    for (units->text = at; at < end && prefix_classes[*at] & IN_WORD; at++) seen |= prefix_classes[*at];
    units->size = (size_t)(at - units->text), units->at = at;
    units->varies = seen & IS_DIGIT || !(seen & IS_LOWER) || (units->size >= 4 && is_level(units->text));
    return seen;
}

INLINE int next_field(Units *units) {
    int seen = 0;
    units->text = units->at;
    for (const uint8_t *at = units->at, *end = units->end; at < end; at++) {
        seen |= prefix_classes[*at];
        if (!(prefix_classes[*at] & ENDS_FIELD)) continue;
        const uint8_t *last = at + 1;
        while ((*at == '-' || *at == ':') && last < end && is_digit(*last)) last++;
        int is_numbered = last > at + 1 && last < end && *last == *at;
        if (*at == '-' && !is_numbered) continue;
        units->separator = is_numbered ? ':' : *at;
        units->size = (size_t)(at - units->text), units->at = (is_numbered ? last : at) + 1;
        units->varies = seen & IS_DIGIT || *at == ']' || *at == '|';
        return 1;
    }
    return 0;
}

INLINE int next_unit(Units *units, int by) { return by == BY_WORDS ? next_word(units) : next_field(units); }

/* How many units, up to `most`, a line shares with the next. */
INLINE int agreement(const uint8_t *text, const uint64_t *line, int by, int most) {
    Units one = units_of(text, line[0]), other = units_of(text, line[1]);
    int count = 0;
    while (count < most && next_unit(&one, by) && next_unit(&other, by) && one.separator == other.separator &&
           ((one.varies && other.varies) || (one.size == other.size && !memcmp(one.text, other.text, one.size))))
        count++;
    return count;
}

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

static void show_run(Viewer *viewer, const uint8_t *text, const uint64_t *lines, size_t count, int by) {
    uint8_t *agreed = malloc(3 * count + (size_t)((lines[count] >> 8) - (lines[0] >> 8)));
    viewer->lines.failed |= !agreed;
    if (!agreed) return;
    uint8_t *few = agreed + count, *many = few + count, *view = many + count;
    for (size_t i = 0; i + 1 < count; i++) agreed[i] = (uint8_t)agreement(text, lines + i, by, LINE_HEAD);
    prefix_lengths(agreed, count, FEWEST_LINES, few);
    show_stripped(viewer, text, lines, count, by, few, view);
    if (by == BY_WORDS) {
        prefix_lengths(agreed, count, MANY_LINES, many);
        if (memcmp(few, many, count)) show_stripped(viewer, text, lines, count, by, many, view);
    }
    free(agreed);
}

/* A run has so many pairs of lines that it is enough to try one in as many. */
INLINE void show_runs(Viewer *viewer, const uint8_t *text, int by) {
    const uint64_t *lines = viewer->lines.items;
    for (size_t tried = FEWEST_LINES - 2; tried + 2 < viewer->lines.count; tried += FEWEST_LINES - 1) {
        if (!agreement(text, lines + tried, by, 1)) continue;
        size_t first = tried++;
        while (first && agreement(text, lines + first - 1, by, 1)) first--;
        while (agreement(text, lines + tried, by, 1)) tried++;
        if (tried + 1 - first >= FEWEST_LINES) show_run(viewer, text, lines + first, tried + 1 - first, by);
    }
}

static void show_without_prefixes(Viewer *viewer, const uint8_t *text, size_t size) {
    find_lines(&viewer->lines, text, size);
    if (!viewer->lines.failed) show_runs(viewer, text, BY_WORDS), show_runs(viewer, text, BY_FIELDS);
}
