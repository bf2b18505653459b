/* Finding HTML, and taking its tags and entities out, as reference.py defines. */

INLINE int is_digit(uint8_t byte) { return WITHIN(byte, '0', '9'); }
INLINE int is_letter(uint8_t byte) { return WITHIN(byte | 32, 'a', 'z'); }

/* Returns the end of the entity that starts with the `&` at `at`, or NULL. */
static const uint8_t *past_entity(const uint8_t *at, const uint8_t *end, uint32_t *point) {
    static const char *const NAMED[] = {"<lt;", ">gt;", "&amp;", "\"quot;", "'apos;", " nbsp;"};
    if (end - ++at < 3) return NULL;
    for (size_t i = 0; *at != '#' && i < sizeof NAMED / sizeof *NAMED; i++) {
        if (*at != NAMED[i][1]) continue;
        size_t size = strlen(NAMED[i] + 1);
        *point = (uint8_t)NAMED[i][0];
        if ((size_t)(end - at) >= size && !memcmp(at, NAMED[i] + 1, size)) return at + size;
    }
    if (*at++ != '#') return NULL;
    int is_hex = (*at | 32) == 'x', digits = 0;
    for (at += is_hex, *point = 0; at < end && digits < 7 - is_hex; at++, digits++) {
        if (is_digit(*at)) *point = *point * (is_hex ? 16 : 10) + *at - '0';
        else if (is_hex && WITHIN(*at | 32, 'a', 'f')) *point = *point * 16 + (*at | 32) - 'a' + 10;
        else break;
    }
    return digits && at < end && *at == ';' ? at + 1 : NULL;
}

/* Whether the run of letters and digits at `at` is one of `names`, of which the last is empty. */
static int is_tag(const uint8_t *at, const uint8_t *end, const char (*names)[5]) {
    char name[5] = {0};
    for (int i = 0; i < 5 && at + i < end && (is_letter(at[i]) || is_digit(at[i])); i++) name[i] = (char)(at[i] | 32);
    for (; **names; names++)
        if (!memcmp(name, *names, sizeof name)) return 1;
    return 0;
}

static int is_clue(const uint8_t *at, const uint8_t *end) {
    static const char OPENED[][5] = {"br", ""}, CLOSED[][5] = {"span", "font", "code", "pre", "div", "td", "li", ""};
    uint32_t point;
    if (*at == '&') return past_entity(at, end, &point) != NULL;
    if (*at++ != '<' || end - at < 2) return 0;
    const uint8_t *slash = at + (*at == '\\');
    return *slash == '/' ? is_tag(slash + 1, end, CLOSED) : is_tag(at, end, OPENED);
}

#ifdef HAVE_SSE2
/* A bit for each of 64 bytes that is `one` or `other`. */
INLINE uint64_t places_of(const uint8_t *at, char one, char other) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(at + i));
        bits |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(bytes_are(bytes, one), bytes_are(bytes, other))) << i;
    }
    return bits;
}
#endif

#ifdef HAVE_AVX
AVX2 inline uint64_t places_of_avx2(const uint8_t *at, char one, char other) {
    return bits_of(at, one) | bits_of(at, other);
}
#define places_of_avx512 places_of_avx2
#endif

INLINE const uint8_t *clue_body(const uint8_t *at, const uint8_t *end, int level) {
#ifdef HAVE_SSE2
    for (; end - at > 64; at += 64) {
        uint64_t likely = AT_LEVEL(level, places_of, at, '<', '&') & ~AT_LEVEL(level, places_of, at + 1, ' ', '&');
        for (; likely; likely &= likely - 1)
            if (is_clue(at + lowest_bit(likely), end)) return at + lowest_bit(likely);
    }
#endif
    while (at < end && !((*at == '<' || *at == '&') && is_clue(at, end))) at++;
    return at;
}

/* The next sign of HTML, or `end`. */
static const uint8_t *next_clue(const uint8_t *at, const uint8_t *end) { return clue_body(at, end, PLAIN); }

#ifdef HAVE_AVX
AVX2 const uint8_t *next_clue_avx2(const uint8_t *at, const uint8_t *end) { return clue_body(at, end, WITH_AVX2); }
#define next_clue_avx512 next_clue_avx2
#endif

/* Returns the end of the tag that starts with the `<` at `at`, or NULL. `point` is what stands for it. */
static const uint8_t *past_tag(const uint8_t *at, const uint8_t *end, uint32_t *point) {
    static const char BLOCKS[][5] = {"br", "div", "li", "p", "pre", "tr", ""};
    at++;
    at += at < end && *at == '\\';
    at += at < end && *at == '/';
    if (at == end || !is_letter(*at)) return NULL;
    *point = is_tag(at, end, BLOCKS) ? '\n' : ' ';
    while (at < end && *at != '<' && *at != '>') at++;
    return at < end && *at == '>' ? at + 1 : NULL;
}

/* Never writes more than it reads. */
static uint8_t *without_markup(const uint8_t *at, const uint8_t *end, uint8_t *out) {
    while (at < end) {
        uint32_t point;
        const uint8_t *past = *at == '<' ? past_tag(at, end, &point) : *at == '&' ? past_entity(at, end, &point) : NULL;
        if (!past) *out++ = *at++;
        else if (at = past, point < 0x80) *out++ = (uint8_t)point;
        else if (point > 0x10FFFF || WITHIN(point, 0xD800, 0xDFFF)) *out++ = ' ';
        else out = put_utf8(point, out);
    }
    return out;
}
