/* A text's lines, and the words and fields that each starts with, as reference.py defines them. */

enum { LONG_LINE = 200, LINE_HEAD = 255 };
enum { BY_WORDS, BY_FIELDS };

/* A line is its start, and in the lowest byte the length of its head. There must be room for it. */
INLINE void add_line(Vector *lines, const uint8_t *text, size_t start, size_t stop) {
    size_t size = stop - start, count = lines->count;
    if (size - 1 < 2 && (size == 1 ? text[start] == '\r' : text[start] == '\\' && text[start + 1] == 'r')) return;
    lines->items[count] = (uint64_t)start << 8 | (size < LINE_HEAD ? size : LINE_HEAD);
    lines->count = count + (size > 0);
}

/* Adds the lines that end in an escape, and returns where the rest starts. It leaves room for `more`. */
static size_t add_escaped_lines(Vector *lines, const uint8_t *text, size_t start, size_t stop, size_t more) {
    const uint8_t *at = text + start, *end = text + stop, *slash;
    while ((slash = memchr(at, '\\', (size_t)(end - at)))) {
        at = past_backslashes(slash, end);
        if (at == end || *at != 'n' || !reserve(lines, 1 + more)) continue;
        add_line(lines, text, start, (size_t)(slash - text));
        start = (size_t)(++at - text);
    }
    return start;
}

/* Where the line feeds of up to BLOCK bytes are. */
INLINE size_t find_feeds(const uint8_t *text, size_t size, uint32_t *feeds, int level) {
    size_t count = 0, at = 0;
#ifdef HAVE_SSE2
    for (; at + 64 <= size; at += 64) {
        uint64_t bits = AT_LEVEL(level, places_of, text + at, '\n', '\n');
        uint32_t *out = feeds + count;
        count += (size_t)count_bits(bits);
        do for (int i = 0; i < 4; i++, bits &= bits - 1) *out++ = (uint32_t)at + lowest_bit(bits | 1ull << 63);
        while (bits);
    }
#endif
    for (; at < size; at++) feeds[count] = (uint32_t)at, count += text[at] == '\n';
    return count;
}

/* The last line is an empty one at the end. */
INLINE void find_lines(Vector *lines, const uint8_t *text, size_t size, int level) {
    uint32_t feeds[BLOCK + 4];
    lines->count = 0;
    for (size_t base = 0, start = 0; base <= size; base += BLOCK) {
        size_t count = find_feeds(text + base, size - base < BLOCK ? size - base : BLOCK, feeds, level);
        if (size - base < BLOCK) feeds[count++] = (uint32_t)(size - base);
        if (!reserve(lines, count)) return;
        for (size_t i = 0; i < count; i++) {
            size_t stop = base + feeds[i];
            if (stop - start > LONG_LINE) start = add_escaped_lines(lines, text, start, stop, count);
            add_line(lines, text, start, stop);
            start = stop + 1;
        }
    }
    uint64_t last = (uint64_t)size << 8;
    append(lines, &last, 1);
}

/* What is left of a line's head, and the unit that was last read. */
typedef struct { const uint8_t *at, *end, *text; size_t size; int separator, varies; } Units;

enum { IN_WORD = 1, IS_DIGIT = 2, IS_LOWER = 4, IN_NAME = 8, NOT_HEX = 16, ENDS_FIELD = 32 };
static uint8_t prefix_classes[256];
static uint32_t level_heads[256]; /* Each has a slot of its own. */

INLINE uint32_t level_head(const uint8_t *word) {
    return (word[0] | word[1] << 8 | word[2] << 16 | (uint32_t)word[3] << 24) | 0x20202020;
}

static void prepare_lines(void) {
    for (const char *level = "tracdebuinfonotiwarnerrocritfata"; *level; level += 4)
        level_heads[keyword_slot(level_head((const uint8_t *)level))] = level_head((const uint8_t *)level);
    for (int byte = 1; byte < 256; byte++) {
        int digit = is_digit((uint8_t)byte), lower = byte > 127 || WITHIN(byte, 'a', 'z');
        int class = (lower || fold_ascii((uint32_t)byte)) * IN_WORD | digit * IS_DIGIT | lower * IS_LOWER;
        class |= (digit || lower || byte == '_') * IN_NAME | !(digit || WITHIN(byte, 'a', 'f')) * NOT_HEX;
        prefix_classes[byte] = (uint8_t)(class | (strchr(":|)]>\t-", byte) ? ENDS_FIELD : 0));
    }
}

INLINE Units units_of(const uint8_t *text, uint64_t line) {
    Units units = {text + (line >> 8), text + (line >> 8) + (line & 255)};
    while (units.at < units.end && (*units.at == ' ' || *units.at == '\t')) units.at++;
    return units;
}

INLINE int is_level(const uint8_t *word) {
    uint32_t head = level_head(word);
    return level_heads[keyword_slot(head)] == head;
}

INLINE int next_word(Units *units) {
    const uint8_t *at = units->at, *end = units->end;
    int seen = 0;
    while (at < end && !(prefix_classes[*at] & IN_WORD)) at += 1 + (*at == '\\' && at + 1 < end && at[1] == 't');
    for (units->text = at; at < end && prefix_classes[*at] & IN_WORD; at++) seen |= prefix_classes[*at];
    units->size = (size_t)(at - units->text), units->at = at;
    if (!seen) return 0;
    units->varies = is_digit(*units->text) || !(seen & IS_LOWER) || (seen & (IS_DIGIT | NOT_HEX)) == IS_DIGIT ||
                    (units->size >= 4 && is_level(units->text));
    return 1;
}

INLINE int next_field(Units *units) {
    int has_number = 0, in_name = 0;
    units->text = units->at;
    for (const uint8_t *at = units->at, *end = units->end; at < end; at++) {
        int class = prefix_classes[*at];
        has_number |= class & IS_DIGIT & ~in_name;
        in_name = class & IN_NAME ? IS_DIGIT : 0;
        if (!(class & ENDS_FIELD)) continue;
        const uint8_t *last = at + 1;
        while ((*at == '-' || *at == ':') && last < end && is_digit(*last)) last++;
        int is_numbered = last > at + 1 && last < end && *last == *at;
        if (*at == '-' && !is_numbered) continue;
        units->separator = is_numbered ? ':' : *at;
        units->size = (size_t)(at - units->text), units->at = (is_numbered ? last : at) + 1;
        units->varies = has_number || *at == ']' || *at == '|';
        return 1;
    }
    return 0;
}

INLINE int next_unit(Units *units, int by) { return by == BY_WORDS ? next_word(units) : next_field(units); }

/* How many units a line shares with the next. */
INLINE int agreement(const uint8_t *text, const uint64_t *line, int by) {
    Units one = units_of(text, line[0]), other = units_of(text, line[1]);
    int count = 0;
    while (next_unit(&one, by) && next_unit(&other, by) && one.separator == other.separator &&
           ((one.varies && other.varies) || (one.size == other.size && !memcmp(one.text, other.text, one.size))))
        count++;
    return count;
}

/* A hint stands for a line's first unit. Lines that agree have the same hint, or ANY_HINT. */
enum { NO_HINT, ANY_HINT };

INLINE uint32_t hint_of(uint32_t separator, uint32_t varies, uint32_t size, uint32_t first) {
    return 2 + separator + either(varies, 0, (1 + size) << 8 | first << 20);
}

INLINE uint32_t hint(const uint8_t *text, const uint8_t *end, uint64_t line, int by) {
    Units units = units_of(text, line);
    if (!next_unit(&units, by)) return NO_HINT;
    uint32_t first = units.size ? *units.text : 0;
    return hint_of((uint32_t)units.separator, (uint32_t)units.varies, (uint32_t)units.size, first);
}

#ifdef HAVE_AVX
/* From a line's first 64 bytes, with hardly a branch. Whatever has a digit is taken to vary. */
AVX2 inline uint32_t hint_avx2(const uint8_t *text, const uint8_t *end, uint64_t line, int by) {
    const uint8_t *at = text + (line >> 8);
    if (end - at < 104) return line & 255 ? ANY_HINT : NO_HINT;
    uint32_t size = line & 255, is_cut = size > 62;
    uint64_t live = _bzhi_u64(~0ull >> 2, size);
    if (by == BY_WORDS) {
        uint64_t words = (bits_in(WORD_BYTES, at) | joined_bits(LOAD(at), LOAD(at + 32))) & live;
        uint32_t start = (uint32_t)_tzcnt_u64(words);
        uint32_t length = (uint32_t)count_bits(words & ~(words + _blsi_u64(words)));
        __m256i word = LOAD(at + start);
        uint32_t digits = _bzhi_u32((uint32_t)nonzero_bytes(looked_up(DIGIT_BYTES, word) & high_halves(word)), length);
        uint32_t lowers = _bzhi_u32((uint32_t)_mm256_movemask_epi8(within_avx2(word, 'a', 'z') | word), length);
        uint32_t varies = !!digits | !lowers | ((length >= 4) & (uint32_t)is_level(at + start));
        uint32_t is_unsure = (is_cut & (start + length >= 62)) | (length > 32) | (start && at[start - 1] == '\\');
        return either(is_unsure, ANY_HINT, either(!!words, hint_of(0, varies, length, at[start]), NO_HINT));
    }
    uint64_t digits = bits_in(DIGIT_BYTES, at), filled = ~bits_in(BLANK_BYTES, at);
    uint64_t ends = (bits_in(SEPARATORS, at) | (bits_of(at, '-') & digits >> 1)) & live & (0 - _blsi_u64(filled));
    uint32_t start = (uint32_t)_tzcnt_u64(filled), stop = (uint32_t)_tzcnt_u64(ends), separator = at[stop];
    uint32_t varies = !!_bzhi_u64(digits, stop) | (separator == ']') | (separator == '|');
    uint32_t found = hint_of(separator, varies, stop - start, either(stop > start, at[start], 0));
    return either(!!ends, either(separator == '-', ANY_HINT, found), is_cut);
}
#define hint_avx512 hint_avx2
#endif
