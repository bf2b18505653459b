/* Text to the tokens of the identifier-blind channel, one byte each (FP-17 to FP-20). */

#include "locate.h"

enum { BLIND_SHINGLE = 32, BLIND_RUN = BLIND_SHINGLE + WINDOW - 1, TOKEN_BLOCK = 2048 };
enum { MIN_OPENERS = 2, MAX_IMPORTS = 2 };
enum { NAME = 'a', STRING = '"', IMPORT = 128 };
enum { BLANK, FEED, WORD, MARGIN, CLOSER, MARK, DIGIT, QUOTE, HASH, SLASH, STAR };
enum { STRIDE = 48, PADDING = 96 };
#define DULL (~0ull)
#define KEYWORD_MULTIPLIER 0x78E510617311D8A3ull /* Gives each keyword a slot of its own. */

static const char KEYWORDS[][9] = {
    "import", "if", "else", "elif", "for", "while", "return", "break", "continue", "try", "except", "catch", "finally",
    "raise", "throw", "class", "lambda", "yield", "await", "in", "not", "and", "or",
};

/* What a token adds to its shingle's tally, which has a byte for each count. */
enum { IMPORTS = 0, LOGIC = 8, BRACKETS = 16, BINDERS = 24, OPENERS = 32 };

static uint8_t classes[256], plain_tokens[256], keyword_tokens[256];
static uint64_t tallies[256], keyword_heads[256];

/* What a token adds to a rolling hash, and what that has grown to when it leaves the shingle. Both have the factor that
   FP-21 stirs with, which saves a multiplication for each shingle. */
static uint64_t entering[256], leaving[256];

INLINE size_t keyword_slot(uint64_t head) { return head * KEYWORD_MULTIPLIER >> 56; }

static void count_as(int count, const char *marks) {
    for (; *marks; marks++) tallies[(uint8_t)*marks] |= 1ull << count;
}

static void prepare_blind(void) {
    static const char *const MEMBERS[] = {"", "\n\r", "$", "+-|:", ")]}", "([{,.=<>!&%?@", "0123456789", "\"'`", "#", "/", "*"};
    for (int byte = 0; byte < 256; byte++) {
        leaving[byte] = entering[byte] = stir((uint64_t)byte, HEAD_MULTIPLIER) * TAIL_MULTIPLIER;
        for (int i = 0; i < BLIND_SHINGLE; i++) leaving[byte] *= SHINGLE_BASE;
        if (byte < 128 && fold_ascii((uint32_t)byte)) classes[byte] = WORD;
        plain_tokens[byte] = (byte < 128 && fold_ascii((uint32_t)byte)) || byte == '$' ? NAME : (uint8_t)byte;
        keyword_heads[byte] = 1; /* No name is spelt so. */
    }
    for (int class = FEED; class <= STAR; class++)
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

INLINE int in_name(uint8_t byte) { return classes[byte] == WORD || classes[byte] == DIGIT; }

/* A bit for each of 64 bytes that is a name byte, and in `spaces` for each space. */
INLINE uint64_t name_bits(const uint8_t *at, uint64_t *spaces) {
    uint64_t names = *spaces = 0;
#ifdef HAVE_SSE2
    for (int i = 0; i < 64; i += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(at + i));
        __m128i found = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('_')), bytes_within(bytes, '0', '9'));
        found = _mm_or_si128(found, bytes_within(_mm_or_si128(bytes, _mm_set1_epi8(32)), 'a', 'z'));
        names |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(found, _mm_cmpeq_epi8(bytes, _mm_set1_epi8('$')))) << i;
        *spaces |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(' '))) << i;
    }
#else
    for (int i = 0; i < 64; i++) names |= (uint64_t)in_name(at[i]) << i, *spaces |= (uint64_t)(at[i] == ' ') << i;
#endif
    return names;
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

typedef struct { uint8_t *out; uint32_t last, in_margin; } Lexer;

INLINE uint32_t either(uint32_t condition, uint32_t yes, uint32_t no) { return no ^ ((yes ^ no) & (0 - condition)); }

/* A name, a mark or a blank, with no branch. `length` is that of the run of name bytes at `at`, from 0 to 9. */
INLINE void take_plain(Lexer *lexer, const uint8_t *at, uint32_t class, int length) {
    static const uint64_t KEPT[10] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF, ~0ull, 0};
    uint64_t head = load_eight(at) & KEPT[length];
    size_t slot = keyword_slot(head);
    uint32_t is_keyword = (keyword_heads[slot] == head) & (lexer->last != '.');
    uint32_t token = either(is_keyword, keyword_tokens[slot], plain_tokens[*at]);
    uint32_t taken = (class > FEED) & !(lexer->in_margin & (class == MARGIN));
    lexer->out -= (class == CLOSER) & (lexer->last == ',');
    *lexer->out = (uint8_t)token;
    lexer->out += taken;
    lexer->last = either(taken, token, lexer->last);
    lexer->in_margin = (lexer->in_margin & !taken) | (class == FEED);
}

/* A number, a string, a comment, or a mark that might have begun one. Returns where it ends. */
INLINE uint8_t *take_stretch(Lexer *lexer, uint8_t *start, uint8_t *end, uint32_t class) {
    uint8_t *at = start + 1, token = *start;
    if (class == DIGIT) {
        while (in_name(*at)) at++;
        return at + (*at == '.');
    }
    if (class == HASH || (class == SLASH && *at == '/')) return seek(at, '\n');
    if (class == SLASH && *at == '*') return past_comment(at + 1);
    if (class == STAR && lexer->in_margin && (classes[*at] <= FEED || *at == '/')) return past_comment(start);
    lexer->in_margin = 0;
    if (class == QUOTE) {
        if ((lexer->last == ':' || !lexer->last) && token != '`' && is_triple(start)) return past_docstring(start, end);
        at = seek(at, token);
        at += *at == token;
        lexer->out -= lexer->last == STRING;
        token = STRING;
    }
    lexer->last = *lexer->out++ = token;
    return at;
}

/* `out` lies PADDING before the text, which the tokens overwrite. As many line feeds must follow `end`. */
INLINE uint8_t *tokenise(uint8_t *at, uint8_t *end, uint8_t *out) {
    Lexer lexer = {out, 0, 1};
    for (uint64_t inside_name = 0; at < end;) {
        uint64_t spaces, names = name_bits(at, &spaces);
        uint64_t starts = ~spaces & ~(names & (names << 1 | inside_name)) & ((1ull << STRIDE) - 1);
        uint8_t *next = at + STRIDE;
        inside_name = names >> (STRIDE - 1) & 1;
        while (starts && at + lowest_bit(starts) < end) {
            int place = lowest_bit(starts);
            uint32_t class = classes[at[place]];
            if (class < DIGIT) {
                take_plain(&lexer, at + place, class, lowest_bit(~(names >> place) | 1 << 9));
                starts &= starts - 1;
                continue;
            }
            uint8_t *after = take_stretch(&lexer, at + place, end, class);
            if (after >= next) {
                next = after, inside_name = 0;
                break;
            }
            starts &= ~0ull << (after - at);
        }
        at = next;
    }
    return lexer.out;
}
