/* The identifier-blind channel (FP-17 to FP-23): text to tokens of one byte each, and those to fingerprints. */

#include "locate.h"

enum { BLIND_SHINGLE = 32, BLIND_RUN = BLIND_SHINGLE + WINDOW - 1, TOKEN_BLOCK = 2048 };
enum { MIN_OPENERS = 2, MAX_IMPORTS = 2 };
enum { NAME = 'a', STRING = '"', IMPORT = 128 };
enum { BLANK, FEED, WORD, QUOTE, HASH, SLASH, STAR, MARGIN, CLOSER, MARK };
#define DULL (~0ull)
#define KEYWORD_MULTIPLIER 0x78E510617311D8A3ull /* Gives each keyword a slot of its own. */

static const char KEYWORDS[][9] = {
    "import", "if", "else", "elif", "for", "while", "return", "break", "continue", "try", "except", "catch", "finally",
    "raise", "throw", "class", "lambda", "yield", "await", "in", "not", "and", "or",
};

/* What a token adds to its shingle's tally, which has a byte for each count. */
enum { IMPORTS = 0, LOGIC = 8, BRACKETS = 16, BINDERS = 24, OPENERS = 32 };

static uint8_t classes[256], keyword_tokens[256];
static uint64_t tallies[256], keyword_heads[256], token_hashes[256];

INLINE size_t keyword_slot(uint64_t head) { return head * KEYWORD_MULTIPLIER >> 56; }

static void count_as(int count, const char *marks) {
    for (; *marks; marks++) tallies[(uint8_t)*marks] |= 1ull << count;
}

static void prepare_blind(void) {
    static const char *const MEMBERS[] = {"", "\n\r", "$", "\"'`", "#", "/", "*", "+-|:", ")]}", "([{,.=<>!&%?@"};
    for (int byte = 0; byte < 256; byte++) {
        token_hashes[byte] = stir((uint64_t)byte, HEAD_MULTIPLIER);
        if (byte < 128 && fold_ascii((uint32_t)byte)) classes[byte] = WORD;
    }
    for (int class = FEED; class <= MARK; class++)
        for (const char *at = MEMBERS[class]; *at; at++) classes[(uint8_t)*at] = (uint8_t)class;
    for (size_t i = 0; i < sizeof KEYWORDS / sizeof *KEYWORDS; i++) {
        uint64_t head = load_eight((const uint8_t *)KEYWORDS[i]);
        keyword_heads[keyword_slot(head)] = head;
        keyword_tokens[keyword_slot(head)] = (uint8_t)(IMPORT + i);
        tallies[IMPORT + i] = 1ull << (i ? LOGIC : IMPORTS);
    }
    count_as(LOGIC, ".=<>!&*/%?@"), count_as(BRACKETS, "({"), count_as(BINDERS, "=:{"), count_as(OPENERS, "({=");
}

/* Never writes more than it reads. */
static uint8_t *unescape(const uint8_t *at, const uint8_t *end, uint8_t *out) {
    while (at < end) {
        const uint8_t *slash = memchr(at, '\\', (size_t)(end - at));
        size_t plain = (size_t)((slash ? slash : end) - at);
        memcpy(out, at, plain);
        out += plain;
        at = past_backslashes(at + plain, end);
        if (at == end) break;
        int32_t point = code_unit(at, end);
        if (point >= 0) *out++ = point < 0x80 ? (uint8_t)point : ' ', at += 5;
        else if (*at == 'n' || *at == 'r') *out++ = '\n', at++;
        else if (*at == 't' || *at == 'b' || *at == 'f') *out++ = ' ', at++;
    }
    return out;
}

/* The first `stop` or line end. */
INLINE uint8_t *seek(uint8_t *at, uint8_t stop) {
#ifdef HAVE_SSE2
    for (;; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i ends = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n')), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\r')));
        int found = _mm_movemask_epi8(_mm_or_si128(ends, _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)stop))));
        if (found) return at + lowest_bit((uint64_t)found);
    }
#else
    while (*at != stop && classes[*at] != FEED) at++;
    return at;
#endif
}

INLINE uint8_t *past_word(uint8_t *at) {
#ifdef HAVE_SSE2
    for (;; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i signs = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('_')), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('$')));
        __m128i letters = bytes_within(_mm_or_si128(bytes, _mm_set1_epi8(32)), 'a', 'z');
        int others = 0xFFFF ^ _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(signs, letters), bytes_within(bytes, '0', '9')));
        if (others) return at + lowest_bit((uint64_t)others);
    }
#else
    while (classes[*at] == WORD) at++;
    return at;
#endif
}

INLINE uint8_t *past_spaces(uint8_t *at) {
    for (;; at += 8) {
        uint64_t others = load_eight(at) ^ 0x2020202020202020ull;
        if (others) return at + lowest_bit(others) / 8;
    }
}

INLINE uint8_t *past_comment(uint8_t *at) {
    while (*(at = seek(at, '*')) == '*')
        if (*++at == '/') return at + 1;
    return at;
}

INLINE int is_triple(const uint8_t *at) { return at[0] == at[1] && at[0] == at[2]; }

static uint8_t *past_docstring(uint8_t *at, uint8_t *end) {
    uint8_t quote = *at;
    for (at += 3; (at = memchr(at, quote, (size_t)(end - at))); at++)
        if (is_triple(at)) return at + 3;
    return end;
}

INLINE uint8_t word_token(const uint8_t *at, size_t length) {
    uint64_t head = length > 8 ? 0 : load_eight(at) & ~0ull >> (64 - 8 * length);
    size_t slot = keyword_slot(head);
    return head && keyword_heads[slot] == head ? keyword_tokens[slot] : NAME;
}

/* Tokens overwrite the text behind them. A line feed and 31 more bytes must follow `end`. */
static uint8_t *tokenise(uint8_t *at, uint8_t *end) {
    uint8_t *out = at, last = 0;
    int in_margin = 1;
    while ((at = past_spaces(at)) < end) {
        uint8_t *start = at++, token = *start, class = classes[token];
        if (class == WORD) {
            at = past_word(at);
            if (WITHIN(token, '0', '9')) {
                at += *at == '.';
                continue;
            }
            *out++ = last = last == '.' ? NAME : word_token(start, (size_t)(at - start));
            in_margin = 0;
            continue;
        }
        if (class >= CLOSER) {
            out -= class == CLOSER && last == ',';
        } else if (class <= FEED) {
            in_margin |= class == FEED;
            continue;
        } else if (class == QUOTE) {
            if ((last == ':' || !last) && token != '`' && is_triple(start)) {
                at = past_docstring(start, end);
                in_margin = 0;
                continue;
            }
            at = seek(at, token);
            at += *at == token;
            out -= last == STRING;
            token = STRING;
        } else if (class == HASH || (class == SLASH && *at == '/')) {
            at = seek(at, '\n');
            continue;
        } else if (class == SLASH && *at == '*') {
            at = past_comment(at + 1);
            continue;
        } else if (in_margin && class == STAR && (classes[*at] <= FEED || *at == '/')) {
            at = past_comment(start);
            continue;
        } else if (in_margin && class == MARGIN) {
            continue;
        }
        *out++ = last = token;
        in_margin = 0;
    }
    return out;
}

INLINE int is_dull(uint64_t tally) {
#define COUNT(which) ((uint8_t)(tally >> (which)))
    return !COUNT(LOGIC) | !COUNT(BRACKETS) | !COUNT(BINDERS) | (COUNT(OPENERS) < MIN_OPENERS) |
           (COUNT(IMPORTS) > MAX_IMPORTS);
}

/* The hash of each shingle of `count` tokens, as `keep_minima` takes them. `prefixes` is spare room. */
static size_t hash_token_shingles(const uint8_t *tokens, size_t count, uint64_t *prefixes, uint64_t *hashes) {
    uint64_t hash = 0, oldest = SHINGLE_BASE, tally = 0;
    prefixes[0] = 0;
    for (int i = 0; i < BLIND_SHINGLE - 1; i++) {
        prefixes[i + 1] = hash = hash * SHINGLE_BASE + token_hashes[tokens[i]];
        tally += tallies[tokens[i]], oldest *= SHINGLE_BASE;
    }
    for (size_t i = 0; i + BLIND_SHINGLE <= count; i++) {
        uint8_t newest = tokens[i + BLIND_SHINGLE - 1];
        prefixes[i + BLIND_SHINGLE] = hash = hash * SHINGLE_BASE + token_hashes[newest];
        tally += tallies[newest];
        hashes[i] = (stir(hash - prefixes[i] * oldest, TAIL_MULTIPLIER) | (0 - (uint64_t)is_dull(tally))) ^ FLIP;
        tally -= tallies[tokens[i]];
    }
    return count - BLIND_SHINGLE + 1;
}

/* Hands the blind fingerprints of a text to `sink`. Returns 0 if memory ran out. */
static int winnow_blind(Scratch *scratch, const uint8_t *text, size_t size, Sink sink, void *context) {
    if (size < BLIND_RUN) return 1;
    uint8_t *tokens = malloc(size + 32);
    if (!tokens) return 0;
    uint8_t *end = unescape(text, text + size, tokens);
    memset(end, '\n', 32);
    size_t total = (size_t)(tokenise(tokens, end) - tokens);
    uint64_t *hashes = scratch->hashes, *spare = scratch->words;
    for (size_t first = 0; first + BLIND_RUN <= total; first += TOKEN_BLOCK - (BLIND_RUN - 1)) {
        size_t count = total - first < TOKEN_BLOCK ? total - first : TOKEN_BLOCK, kept = 0;
        count = keep_minima(hashes, hash_token_shingles(tokens + first, count, spare, hashes), spare);
        for (size_t i = 0; i < count; i++) {
            hashes[kept] = hashes[i];
            kept += hashes[i] != DULL;
        }
        if (kept) sink(context, hashes, kept);
    }
    free(tokens);
    return 1;
}
