/* The steps of steps.h, four hashes or 32 bytes at a time. They read and write a little past what they count. */

#define FOUR(value) _mm256_set1_epi64x((long long)(value))
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
#define STORE(at, value) _mm256_storeu_si256((__m256i *)(at), value)

/* For each byte, the places of its set bits; and for each set of four lanes, the shuffle that puts them first. */
static Edge bit_places[256][8];
static uint32_t lane_orders[16][8];

static void prepare_avx2(void) {
    for (int bits = 0; bits < 256; bits++)
        for (uint32_t bit = 0, count = 0; bit < 8; bit++) {
            if (!(bits >> bit & 1)) continue;
            if (bits < 16) lane_orders[bits][2 * count] = 2 * bit, lane_orders[bits][2 * count + 1] = 2 * bit + 1;
            bit_places[bits][count++] = (Edge)bit;
        }
}

AVX2 inline __m256i within_avx2(__m256i bytes, char first, char last) {
    __m256i shifted = _mm256_add_epi8(bytes, _mm256_set1_epi8((char)(128 - first)));
    return _mm256_cmpgt_epi8(_mm256_set1_epi8((char)(last - first + 1 - 128)), shifted);
}

/* Copies the bytes from 0x80 on as they are. Returns a bit for each of those, and for each backslash. */
AVX2 inline uint64_t fold_thirty_two(const uint8_t *at, uint8_t *out) {
    __m256i bytes = LOAD(at), lower = bytes | _mm256_set1_epi8(32);
    __m256i kept = within_avx2(bytes, '0', '9') | _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('_'));
    kept |= _mm256_cmpgt_epi8(_mm256_setzero_si256(), bytes);
    STORE(out, (lower & within_avx2(lower, 'a', 'z')) | (bytes & kept));
    return (uint32_t)_mm256_movemask_epi8(bytes | _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\\')));
}

/* Of 32 bytes, the backslashes and the starts of the characters that `fold_high_byte` might not just copy. */
AVX2 inline uint64_t singled_out(const uint8_t *at) {
    __m256i bytes = LOAD(at), leads = _mm256_set1_epi8((char)0xC0);
    __m256i is_long = within_avx2(bytes, (char)0xE0, (char)0xF0) & _mm256_cmpgt_epi8(leads, LOAD(at + 2));
    __m256i starts = (is_long | _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8((char)0xC2))) &
                     _mm256_cmpgt_epi8(leads, LOAD(at + 1));
    return (uint32_t)_mm256_movemask_epi8(starts | _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\\')));
}

AVX2 inline size_t fold_run_avx2(const uint8_t *at, const uint8_t *end, uint8_t *out, const uint8_t *full) {
    size_t done = 0;
    for (; (size_t)(end - at) - done >= 64 + 2 && out + done < full; done += 64) {
        prefetch(at + done + READ_AHEAD, 0, 2);
        uint64_t special = fold_thirty_two(at + done, out + done);
        special |= fold_thirty_two(at + done + 32, out + done + 32) << 32;
        if (special) special = singled_out(at + done) | singled_out(at + done + 32) << 32;
        if (special) return done + (size_t)lowest_bit(special);
    }
    return done ? done : fold_run(at, end, out, full);
}

AVX2 size_t find_edges_avx2(const uint8_t *folded, size_t size, Edge *edges) {
    __m128i base = _mm_setzero_si128();
    size_t count = 0;
    uint32_t carry = 0;
    for (size_t at = 0; at <= size; at += 32) {
        uint32_t bits = ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(LOAD(folded + at), _mm256_setzero_si256()));
        uint32_t changes = bits ^ (bits << 1 | carry);
        carry = bits >> 31;
        for (int i = 0; i < 4; i++, changes >>= 8) {
            __m128i places = _mm_loadu_si128((const __m128i *)bit_places[changes & 255]);
            _mm_storeu_si128((__m128i *)(edges + count), _mm_add_epi16(base, places));
            count += (size_t)count_bits(changes & 255);
            base = _mm_add_epi16(base, _mm_set1_epi16(8));
        }
    }
    return count;
}

/* AVX2 multiplies only halves. */
AVX2 inline __m256i times_avx2(__m256i value, uint64_t factor) {
    __m256i cross = _mm256_add_epi64(_mm256_mul_epu32(_mm256_shuffle_epi32(value, 0xB1), FOUR(factor)),
                                     _mm256_mul_epu32(value, FOUR(factor >> 32)));
    return _mm256_add_epi64(_mm256_mul_epu32(value, FOUR(factor)), _mm256_slli_epi64(cross, 32));
}

AVX2 inline __m256i stir_avx2(__m256i value, uint64_t multiplier) {
    value = times_avx2(value, multiplier);
    return value ^ _mm256_srli_epi64(value, 32);
}

AVX2 inline uint32_t lanes_set(__m256i flags) { return (uint32_t)_mm256_movemask_pd(_mm256_castsi256_pd(flags)); }

/* Stores the chosen `lanes`, of the first `left`, and returns how many they are. */
AVX2 inline size_t keep_lanes(uint64_t *out, __m256i values, uint32_t lanes, size_t left) {
    lanes = left < 4 ? lanes & ((1u << left) - 1) : lanes;
    STORE(out, _mm256_permutevar8x32_epi32(values, LOAD(lane_orders[lanes])));
    return (size_t)count_bits(lanes);
}

/* From four plain loads, since gathers are slow on many processors. */
AVX2 inline __m256i joined(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    __m256i low = _mm256_blend_epi32(FOUR(a), FOUR(b), 0x0C), high = _mm256_blend_epi32(FOUR(c), FOUR(d), 0xC0);
    return _mm256_blend_epi32(low, high, 0xF0);
}

/* Eight bytes at every second one of eight `edges`. */
AVX2 inline __m256i load_four(const uint8_t *folded, const Edge *edges) {
    return joined(load_eight(folded + edges[0]), load_eight(folded + edges[2]), load_eight(folded + edges[4]),
                  load_eight(folded + edges[6]));
}

/* Two passes, since the processor overlaps short chains of multiplications better than one long chain. */
AVX2 size_t hash_words_avx2(Scratch *scratch, size_t edge_count, uint64_t *words) {
    size_t total = edge_count / 2, count = 0;
    const uint8_t *folded = (const uint8_t *)scratch + offsetof(Scratch, folded);
    Edge *edges = scratch->edges;
    uint64_t *halfway = scratch->hashes;
    uint8_t is_word[BLOCK_WORDS / 4];
    memset(edges + edge_count, 0, 8 * sizeof *edges);
    for (size_t i = 0; i < total; i += 4) {
        __m256i head = load_four(folded, edges + 2 * i), tail = load_four(folded - 8, edges + 2 * i + 1);
        __m256i pairs = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(edges + 2 * i)));
        __m256i length = _mm256_srli_epi64(pairs, 32) - (pairs & FOUR(0xFFFF));
        is_word[i / 4] = (uint8_t)lanes_set(_mm256_cmpgt_epi64(head & FOUR(255), FOUR('9')));
        head = _mm256_andnot_si256(_mm256_sllv_epi64(FOUR(-1), _mm256_slli_epi64(length, 3)), head);
        tail &= _mm256_cmpgt_epi64(length, FOUR(8));
        STORE(halfway + i, _mm256_add_epi64(stir_avx2(head, HEAD_MULTIPLIER), tail));
    }
    for (size_t i = 0; i < total; i += 4) {
        __m256i pairs = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(edges + 2 * i)));
        __m256i length = _mm256_min_epu32(_mm256_srli_epi64(pairs, 32) - (pairs & FOUR(0xFFFF)), FOUR(MAX_WORD_LENGTH));
        __m256i hash = _mm256_add_epi64(stir_avx2(LOAD(halfway + i), TAIL_MULTIPLIER), length);
        count += keep_lanes(words + count, stir_avx2(hash, LENGTH_MULTIPLIER), is_word[i / 4], total - i);
    }
    return count;
}

AVX2 inline __m256i lesser_avx2(__m256i a, __m256i b) {
    __m256d is_greater = _mm256_castsi256_pd(_mm256_cmpgt_epi64(a, b));
    return _mm256_castpd_si256(_mm256_blendv_pd(_mm256_castsi256_pd(a), _mm256_castsi256_pd(b), is_greater));
}

AVX2 size_t keep_minima_avx2(uint64_t *hashes, size_t count) {
    for (size_t i = 0; i < count; i += 4) STORE(hashes + i, lesser_avx2(LOAD(hashes + i), LOAD(hashes + i + 1)));
    size_t windows = count - WINDOW + 1, kept = 0;
    __m256i front = lesser_avx2(LOAD(hashes), LOAD(hashes + 2)), before = front;
    for (size_t i = 0; i < windows; i += 4) {
        __m256i back = lesser_avx2(LOAD(hashes + i + 4), LOAD(hashes + i + 6)), least = lesser_avx2(front, back);
        __m256i turned = _mm256_permute4x64_epi64(least, 0x93);
        uint32_t same = lanes_set(_mm256_cmpeq_epi64(least, _mm256_blend_epi32(turned, before, 3)));
        kept += keep_lanes(hashes + kept, least ^ FOUR(FLIP), (same ^ 15) | (i == 0), windows - i);
        front = back, before = turned;
    }
    return kept;
}

AVX2 size_t pick_avx2(uint64_t *words, size_t count, uint64_t *hashes) {
    const uint64_t square = SHINGLE_BASE * SHINGLE_BASE;
    for (size_t i = 0; i < count; i += 4)
        STORE(hashes + i, _mm256_add_epi64(times_avx2(LOAD(words + i), SHINGLE_BASE), LOAD(words + i + 1)));
    for (size_t i = 0; i < count; i += 4) {
        __m256i hash = _mm256_add_epi64(times_avx2(LOAD(hashes + i), square), LOAD(hashes + i + 2));
        hash = _mm256_add_epi64(times_avx2(hash, square), LOAD(hashes + i + 4));
        STORE(words + i, hash);
        STORE(hashes + i, hash ^ FOUR(FLIP));
    }
    return keep_minima_avx2(hashes, count - SHINGLE + 1);
}

AVX2 inline __m256i filter_words(const uint64_t *filter, size_t mask, const uint64_t *values) {
    return joined(filter[filter_place(values, mask)], filter[filter_place(values + 1, mask)],
                  filter[filter_place(values + 2, mask)], filter[filter_place(values + 3, mask)]);
}

AVX2 size_t sift_avx2(const uint64_t *filter, size_t mask, uint64_t *values, size_t count) {
    size_t likely = 0;
    for (size_t i = 0; i < count; i += 4) {
        __m256i value = LOAD(values + i), word = filter_words(filter, mask, values + i);
        __m256i held = _mm256_srlv_epi64(word, value & FOUR(63)) &
                       _mm256_srlv_epi64(word, _mm256_srli_epi64(value, 6) & FOUR(63)) &
                       _mm256_srlv_epi64(word, _mm256_srli_epi64(value, 12) & FOUR(63));
        uint32_t lanes = lanes_set(_mm256_slli_epi64(held, 63));
        if (lanes) likely += keep_lanes(values + likely, value, lanes, count - i);
    }
    return likely;
}
