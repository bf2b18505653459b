/* The tokeniser of tokens.h on bit masks, a window at a time. Only strings and comments take a branch. */

enum { WIDE_STRIDE = 56 };
enum { NAME_BYTES, FEEDS, MARGIN_MARKS, OTHER_MARKS, DIGIT_BYTES, STRETCHES, LETTERS };
enum { LETTERS_TRIED = 3, LOGIC_MARKS = LETTERS + LETTERS_TRIED, BRACKET_MARKS, BINDER_MARKS, OPENER_MARKS };
enum { WORD_BYTES = OPENER_MARKS + 1, BLANK_BYTES, SEPARATORS, BYTE_SETS }; /* for lines.h */

/* By a byte's low half, a bit for each high half that is in the set; or for each group of keywords with that
   letter. */
static uint8_t byte_sets[BYTE_SETS][16];

static void add_byte(int set, int byte, int is_in) { byte_sets[set][byte & 15] |= (uint8_t)(!!is_in << (byte >> 4)); }

static void prepare_tokens_avx2(void) {
    for (int byte = 0; byte < 128; byte++) {
        int class = classes[byte];
        int is_in[] = {in_name((uint8_t)byte), class == FEED, class == MARGIN,
                       class == CLOSER || class == MARK || class >= SLASH, class == DIGIT, class > DIGIT};
        for (int set = 0; set <= STRETCHES; set++) add_byte(set, byte, is_in[set]);
        for (int set = LOGIC_MARKS; set <= OPENER_MARKS; set++)
            add_byte(set, byte, tallies[byte] >> (LOGIC + 8 * (set - LOGIC_MARKS)) & 1);
        add_byte(WORD_BYTES, byte, fold_ascii((uint32_t)byte));
        add_byte(BLANK_BYTES, byte, byte == ' ' || byte == '\t');
        add_byte(SEPARATORS, byte, byte && strchr(":|)]>\t", byte));
    }
    for (size_t i = 0; i < sizeof KEYWORDS / sizeof *KEYWORDS; i++) {
        const char *word = KEYWORDS[i];
        int group = word[2] ? 1 + word[0] % 7 : 0;
        for (int letter = 0; letter < LETTERS_TRIED; letter++)
            for (int half = 0; half < 16; half++)
                if (!word[letter] || half == (word[letter] & 15)) byte_sets[LETTERS + letter][half] |= 1 << group;
    }
}

AVX2 inline __m256i looked_up(int set, __m256i bytes) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)byte_sets[set])), bytes);
}

AVX2 inline uint64_t nonzero_bytes(__m256i bytes) {
    return (uint32_t)~_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256()));
}

AVX2 inline __m256i bytes_equal(const uint8_t *at, char byte) {
    return _mm256_cmpeq_epi8(LOAD(at), _mm256_set1_epi8(byte));
}

AVX2 inline uint64_t joined_bits(__m256i low, __m256i high) {
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

/* A bit for each of 64 bytes that is `byte`. */
AVX2 inline uint64_t bits_of(const uint8_t *at, char byte) {
    return joined_bits(bytes_equal(at, byte), bytes_equal(at + 32, byte));
}

/* The bit that stands for each byte's high half in a set. */
AVX2 inline __m256i high_halves(__m256i bytes) {
    __m256i powers = _mm256_setr_epi64x((long long)0x8040201008040201, 0, (long long)0x8040201008040201, 0);
    return _mm256_shuffle_epi8(powers, _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(15));
}

/* A bit for each of 64 bytes that is in a set. */
AVX2 inline uint64_t bits_in(int set, const uint8_t *at) {
    return nonzero_bytes(looked_up(set, LOAD(at)) & high_halves(LOAD(at))) |
           nonzero_bytes(looked_up(set, LOAD(at + 32)) & high_halves(LOAD(at + 32))) << 32;
}

/* Fills in a mask for each set, and the token that each byte would give. Returns where a keyword might start. */
AVX2 inline uint64_t classify(const uint8_t *at, uint64_t *masks, uint8_t *tokens) {
    uint64_t likely = 0;
    for (int half = 0; half < 64; half += 32) {
        __m256i bytes = LOAD(at + half), seconds = LOAD(at + half + 1);
        __m256i high = high_halves(bytes);
        for (int set = 0; set <= STRETCHES; set++) masks[set] |= nonzero_bytes(looked_up(set, bytes) & high) << half;
        __m256i thirds = looked_up(LETTERS + 2, LOAD(at + half + 2) & _mm256_set1_epi8(15));
        likely |= nonzero_bytes(looked_up(LETTERS, bytes) & looked_up(LETTERS + 1, seconds) & thirds) << half;
        __m256i is_other = _mm256_cmpeq_epi8(looked_up(NAME_BYTES, bytes) & high, _mm256_setzero_si256());
        __m256i is_quote = bytes_equal(at + half, '\'') | bytes_equal(at + half, '`');
        bytes = _mm256_blendv_epi8(bytes, _mm256_set1_epi8(STRING), is_quote);
        STORE(tokens + half, _mm256_blendv_epi8(_mm256_set1_epi8(NAME), bytes, is_other));
    }
    return likely;
}

/* The bytes from each of `feeds` up to the next of `enders`. The carry of an addition runs along them. */
INLINE uint64_t margins(uint64_t feeds, uint64_t enders) {
    return ((((feeds & ~enders) + ~enders) ^ ~enders) | feeds) & ~enders;
}

AVX2 inline uint8_t *keep_bytes(uint8_t *out, const uint8_t *bytes, int count, uint64_t kept) {
    for (int i = 0; i < count; i += 8, kept >>= 8) {
        __m128i places = _mm_loadu_si128((const __m128i *)bit_places[kept & 255]);
        __m128i eight = _mm_loadl_epi64((const __m128i *)(bytes + i));
        _mm_storel_epi64((__m128i *)out, _mm_shuffle_epi8(eight, _mm_packus_epi16(places, places)));
        out += count_bits(kept & 255);
    }
    return out;
}

/* A keyword after a dot is a name, and a comma before a closing bracket or a string before another is dropped. Only
   keywords have the top bit. */
AVX2 inline uint8_t *settle_neighbours(uint8_t *tokens, uint8_t *end) {
    uint8_t *out = tokens;
    *end = 0;
    for (uint8_t *at = tokens; at < end; at += 32)
        STORE(at + 1, _mm256_blendv_epi8(LOAD(at + 1), _mm256_set1_epi8(NAME), LOAD(at + 1) & bytes_equal(at, '.')));
    for (uint8_t *at = tokens; at < end; at += 32) {
        __m256i closes = bytes_equal(at + 1, ')') | bytes_equal(at + 1, ']') | bytes_equal(at + 1, '}');
        __m256i repeats = bytes_equal(at, STRING) & bytes_equal(at + 1, STRING);
        uint32_t kept = ~(uint32_t)_mm256_movemask_epi8((bytes_equal(at, ',') & closes) | repeats);
        out = keep_bytes(out, at, 32, end - at < 32 ? _bzhi_u32(kept, (unsigned)(end - at)) : kept);
    }
    return out;
}

AVX2 inline uint8_t *seek_avx2(uint8_t *at, uint8_t stop) {
    for (;; at += 64) {
#define STOPS(at) (bytes_equal(at, '\n') | bytes_equal(at, '\r') | bytes_equal(at, (char)stop))
        uint64_t found = joined_bits(STOPS(at), STOPS(at + 32));
        if (found) return at + lowest_bit(found);
    }
}

AVX2 inline void name_keyword(const uint8_t *at, uint64_t names, uint64_t kept, unsigned place, uint8_t *out) {
    unsigned length = (unsigned)lowest_bit(~(names >> place) | 1 << 9);
    uint64_t head = _bzhi_u64(load_eight(at + place), 8 * length) & (0 - (uint64_t)(length <= 8));
    size_t slot = keyword_slot(head);
    out[count_bits(_bzhi_u64(kept, place))] = (uint8_t)either(keyword_heads[slot] == head, keyword_tokens[slot], NAME);
}

AVX2 uint8_t *tokenise_avx2(uint8_t *at, uint8_t *end, uint8_t *out) {
    uint8_t *first = out, tokens[64];
    for (uint64_t inside_name = 0, inside_number = 0, in_margin = 1; at < end;) {
        uint64_t masks[STRETCHES + 1] = {0}, likely = classify(at, masks, tokens), names = masks[NAME_BYTES];
        uint64_t live = ~(names & (names << 1 | inside_name)) & ((1ull << WIDE_STRIDE) - 1);
        /* The carry of an addition runs to the end of each number, where a dot gives no token either. */
        uint64_t past_numbers = names + ((masks[DIGIT_BYTES] & live) | inside_number);
        uint64_t plain = (names | masks[OTHER_MARKS]) & ~masks[DIGIT_BYTES] & ~(past_numbers & bits_of(at, '.'));
        uint64_t slashes = bits_of(at, '/'), stars = bits_of(at, '*');
        uint64_t starts = masks[STRETCHES] & ~(slashes & ~((slashes | stars) >> 1)) & ~(stars & names >> 1);
        uint64_t quotes = starts & ~slashes & ~stars & ~bits_of(at, '#');
        uint64_t enders = 0, given = 0; /* of the stretches: those that end a margin, and those that give a token */
        uint8_t *next = at + WIDE_STRIDE;
        inside_name = names >> (WIDE_STRIDE - 1) & 1, inside_number = (names & ~past_numbers) >> (WIDE_STRIDE - 1) & 1;
#define MARGINS() margins((masks[FEEDS] & live) | in_margin, (plain & live) | enders)
#define KEPT(margin) (((plain | (masks[MARGIN_MARKS] & ~(margin))) & live) | given)
        for (uint64_t stretches; (stretches = starts & live);) {
            unsigned place = (unsigned)lowest_bit(stretches);
            uint64_t bit = 1ull << place, is_quote = quotes >> place & 1;
            uint8_t *start = at + place, *after;
            uint64_t has_star = (stars | (slashes & stars >> 1)) & bit;
            if (has_star | (is_quote & (start[0] == start[1]) & (start[0] == start[2]))) {
                live &= ~bit;
                uint64_t margin = MARGINS(), before = KEPT(margin) & (bit - 1);
                uint8_t given_token[2] = {0};
                uint8_t last = before ? tokens[63 - __builtin_clzll(before)] : out > first ? out[-1] : 0;
                Lexer lexer = {given_token + 1, last, margin >> place & 1};
                after = take_stretch(&lexer, start, end, classes[*start]);
                given |= lexer.out > given_token + 1 ? bit : 0;
                enders |= lexer.in_margin ? 0 : bit;
            } else { /* A string or a line's comment. Telling which by a branch would cost more than all the rest. */
                after = seek_avx2(start + 1, (uint8_t)either((uint32_t)is_quote, *start, '\n'));
                after += is_quote & (*after == *start);
                given |= is_quote << place, enders |= is_quote << place;
            }
            uint64_t is_inside = after < next;
            live &= (bit - 1) | ((0 - is_inside) << ((after - at) & 63));
            next = is_inside ? next : after, inside_name &= is_inside, inside_number &= is_inside;
        }
        uint64_t margin = MARGINS(), kept = KEPT(margin);
        keep_bytes(out, tokens, WIDE_STRIDE, kept);
        for (likely &= kept & names; likely; likely &= likely - 1)
            name_keyword(at, names, kept, lowest_bit(likely), out);
        out += count_bits(kept);
        in_margin = margin >> (WIDE_STRIDE - 1) & 1;
        at = next;
    }
    return settle_neighbours(first, out);
}
