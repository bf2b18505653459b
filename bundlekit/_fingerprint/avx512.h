/* Three steps of winnow.h, eight or sixteen items at a time. They read and write a little past what they count. */

#include <immintrin.h>

#define AVX512 static __attribute__((target("avx512f,avx512bw,avx512dq,popcnt")))
#define ALL(value) _mm512_set1_epi64((long long)(value))

AVX512 size_t find_edges_avx512(const uint8_t *folded, size_t size, uint32_t *edges) {
    __m512i places = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    uint32_t *next = edges;
    uint64_t carry = 0;
    for (size_t base = 0; base <= size; base += 64) {
        __m512i bytes = _mm512_loadu_si512(folded + base);
        uint64_t bits = _mm512_test_epi8_mask(bytes, bytes), changes = bits ^ (bits << 1 | carry);
        carry = bits >> 63;
        for (int i = 0; i < 4; i++, changes >>= 16) {
            _mm512_storeu_si512(next, _mm512_mask_compress_epi32(places, (__mmask16)changes, places));
            next += count_bits(changes & 0xFFFF);
            places = _mm512_add_epi32(places, _mm512_set1_epi32(16));
        }
    }
    return (size_t)(next - edges);
}

AVX512 inline __m512i stir_avx512(__m512i value, uint64_t multiplier) {
    value = _mm512_mullo_epi64(value, ALL(multiplier));
    return _mm512_xor_si512(value, _mm512_srli_epi64(value, 32));
}

AVX512 inline __mmask8 first_lanes(size_t count) { return count < 8 ? (__mmask8)((1u << count) - 1) : 0xFF; }

/* `tails` is spare room. Plain loads fill both arrays first, since gathers are slow on many processors. */
AVX512 size_t hash_words_avx512(const uint8_t *folded, const uint32_t *edges, size_t edge_count, uint64_t *words,
                                uint64_t *tails) {
    size_t total = edge_count / 2, count = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < total; i++) {
        words[i] = load_eight(folded + edges[2 * i]);
        tails[i] = load_eight(folded + edges[2 * i + 1] - 8);
    }
    for (size_t i = 0; i < total; i += 8) {
        __m512i pairs = _mm512_loadu_si512(edges + 2 * i), head = _mm512_loadu_si512(words + i);
        __m512i length = _mm512_sub_epi64(_mm512_srli_epi64(pairs, 32), _mm512_and_si512(pairs, ALL(0xFFFFFFFF)));
        __m512i tail = _mm512_maskz_loadu_epi64(_mm512_cmpgt_epu64_mask(length, ALL(8)), tails + i);
        __mmask8 kept = first_lanes(total - i) & _mm512_cmpgt_epu64_mask(_mm512_and_si512(head, ALL(255)), ALL('9'));
        head = _mm512_andnot_si512(_mm512_sllv_epi64(ALL(-1), _mm512_slli_epi64(length, 3)), head);
        __m512i hash = stir_avx512(_mm512_add_epi64(stir_avx512(head, HEAD_MULTIPLIER), tail), TAIL_MULTIPLIER);
        hash = stir_avx512(_mm512_add_epi64(hash, _mm512_min_epu64(length, ALL(MAX_WORD_LENGTH))), LENGTH_MULTIPLIER);
        _mm512_storeu_si512(words + count, _mm512_mask_compress_epi64(hash, kept, hash));
        count += count_bits(kept);
    }
    return count;
}

/* From `count` words to their fingerprints. It leaves the shingles in `words`. */
AVX512 size_t pick_avx512(uint64_t *words, size_t count, uint64_t *hashes) {
    for (size_t i = 0; i < count; i += 8) {
        __m512i shifted = _mm512_mullo_epi64(_mm512_loadu_si512(words + i), ALL(SHINGLE_BASE));
        _mm512_storeu_si512(hashes + i, _mm512_add_epi64(shifted, _mm512_loadu_si512(words + i + 1)));
    }
    for (size_t i = 0; i < count; i += 8) {
        __m512i hash = _mm512_loadu_si512(hashes + i);
        for (int pair = 2; pair < SHINGLE; pair += 2)
            hash = _mm512_add_epi64(_mm512_mullo_epi64(hash, ALL(SHINGLE_BASE * SHINGLE_BASE)),
                                    _mm512_loadu_si512(hashes + i + pair));
        _mm512_storeu_si512(words + i, hash);
    }
    size_t windows = count - SURE_RUN + 1, kept = 0;
    __m512i before = _mm512_setzero_si512();
    for (size_t i = 0; i < windows; i += 8) {
        __m512i least = _mm512_loadu_si512(words + i);
        for (int step = 1; step < WINDOW; step++) least = _mm512_min_epu64(least, _mm512_loadu_si512(words + i + step));
        __mmask8 changed = _mm512_cmpneq_epu64_mask(least, _mm512_alignr_epi64(least, before, 7)) | (i == 0);
        changed &= first_lanes(windows - i);
        _mm512_storeu_si512(hashes + kept, _mm512_mask_compress_epi64(least, changed, least));
        kept += count_bits(changed);
        before = least;
    }
    return kept;
}
