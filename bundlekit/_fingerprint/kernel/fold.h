/* Text to folded bytes, in which words are lower case and all else is 0 (FP-2 to FP-7). */

#include "levels.h"

#define WITHIN(value, first, last) ((uint32_t)(value) - (first) <= (uint32_t)((last) - (first)))

INLINE uint8_t fold_ascii(uint32_t byte) {
    if (WITHIN(byte | 32, 'a', 'z')) return (uint8_t)(byte | 32);
    return WITHIN(byte, '0', '9') || byte == '_' ? (uint8_t)byte : 0;
}

/* Of a character from U+0080 on. */
INLINE uint8_t *put_utf8(uint32_t point, uint8_t *out) {
    int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    *out++ = (uint8_t)(0xFF80 >> more | point >> 6 * more);
    while (more--) *out++ = 0x80 | (point >> 6 * more & 63);
    return out;
}

/* Writes six bytes at most. */
static uint8_t *fold_character(uint32_t point, uint8_t *out) {
    if (point < 0xC0) {
        *out = point < 0x80 ? fold_ascii(point) : 0;
        return out + 1;
    }
    if (WITHIN(point, 0x2000, 0x2BFF) || WITHIN(point, 0x3000, 0x303F) || WITHIN(point, 0xD800, 0xDFFF) ||
        WITHIN(point, 0xFE00, 0xFE6F) || WITHIN(point, 0xFEFF, 0xFF65) || WITHIN(point, 0xFFE0, 0xFFFF)) {
        *out = 0;
        return out + 1;
    }
    int ideograph = WITHIN(point, 0x3100, 0xA4CF) || WITHIN(point, 0x2E80, 0x2FFF) ||
                    WITHIN(point, 0xF900, 0xFAFF) || WITHIN(point, 0x20000, 0x3FFFF);
    int unspaced = WITHIN(point, 0x0E00, 0x109F) || WITHIN(point, 0x1780, 0x17FF) ||
                   WITHIN(point, 0x3040, 0x30FF) || WITHIN(point, 0xFF66, 0xFF9F);
    if (ideograph) *out++ = 0;
    out = put_utf8(point, out);
    if (ideograph || (unspaced && point % 3 == 0)) *out++ = 0;
    return out;
}

/* The value of `uXXXX`, or -1. */
static int32_t code_unit(const uint8_t *at, const uint8_t *end) {
    if (end - at < 5 || *at != 'u') return -1;
    int32_t unit = 0;
    for (int i = 1; i < 5; i++) {
        if (WITHIN(at[i], '0', '9')) unit = unit * 16 + at[i] - '0';
        else if (WITHIN(at[i] | 32, 'a', 'f')) unit = unit * 16 + (at[i] | 32) - 'a' + 10;
        else return -1;
    }
    return unit;
}

INLINE const uint8_t *past_backslashes(const uint8_t *at, const uint8_t *end) {
    while (at < end && *at == '\\') at++;
    return at;
}

INLINE const uint8_t *fold_escape(const uint8_t *at, const uint8_t *end, uint8_t **out) {
    at = past_backslashes(at, end);
    if (at == end || *at >= 0x80) return at;
    int32_t point = code_unit(at, end);
    if (point < 0) {
        *(*out)++ = 0;
        return at + (*at == 'n' || *at == 'r' || *at == 't' || *at == 'b' || *at == 'f');
    }
    at += 5;
    if (WITHIN(point, 0xD800, 0xDBFF)) {
        const uint8_t *next = past_backslashes(at, end);
        int32_t low = next > at ? code_unit(next, end) : -1;
        if (WITHIN(low, 0xDC00, 0xDFFF)) {
            point = 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00;
            at = next + 5;
        }
    }
    *out = fold_character((uint32_t)point, *out);
    return at;
}

/* A character that no rule singles out is copied a byte at a time, just as bytes that are not UTF-8 are. */
INLINE const uint8_t *fold_high_byte(const uint8_t *at, const uint8_t *end, uint8_t **out) {
    int more = *at == 0xC2 ? 1 : WITHIN(*at, 0xE0, 0xEF) && *at != 0xED ? 2 : *at == 0xF0 ? 3 : 0;
    if (more && end - at > more) {
        uint32_t point = *at & (0x3F >> more), malformed = 0;
        for (int i = 1; i <= more; i++) {
            malformed |= (at[i] & 0xC0) ^ 0x80;
            point = point << 6 | (at[i] & 63);
        }
        if (!malformed && point >= (more == 1 ? 0x80u : more == 2 ? 0x800u : 0x10000u)) {
            *out = fold_character(point, *out);
            return at + more + 1;
        }
    }
    *(*out)++ = *at;
    return at + 1;
}

#ifdef HAVE_SSE2
INLINE __m128i bytes_are(__m128i bytes, char byte) { return _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte)); }

INLINE __m128i bytes_within(__m128i bytes, char first, char last) {
    __m128i shifted = _mm_add_epi8(bytes, _mm_set1_epi8((char)(128 - first)));
    return _mm_cmplt_epi8(shifted, _mm_set1_epi8((char)(last - first + 1 - 128)));
}

/* Folds 16 bytes as plain ASCII, and returns a bit for each one that is not. */
INLINE uint32_t fold_sixteen(const uint8_t *at, uint8_t *out) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)at), lower = _mm_or_si128(bytes, _mm_set1_epi8(32));
    __m128i kept = _mm_or_si128(bytes_within(bytes, '0', '9'), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('_')));
    __m128i letters = _mm_and_si128(lower, bytes_within(lower, 'a', 'z'));
    _mm_storeu_si128((__m128i *)out, _mm_or_si128(letters, _mm_and_si128(bytes, kept)));
    return (uint32_t)_mm_movemask_epi8(_mm_or_si128(bytes, _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'))));
}
#endif

/* Folds plain ASCII until `out` reaches `full`, or sooner. Returns how much: 1 byte at least, as the first is plain. */
INLINE size_t fold_run(const uint8_t *at, const uint8_t *end, uint8_t *out, const uint8_t *full) {
#ifdef HAVE_SSE2
    if (end - at >= 32) {
        const uint8_t *start = at;
        uint32_t special = fold_sixteen(at, out) | fold_sixteen(at + 16, out + 16) << 16;
        /* A branch, so that the next load need not wait for this result. */
        while (!special && end - at >= 64 && out + 32 < full) {
            at += 32, out += 32;
            special = fold_sixteen(at, out) | fold_sixteen(at + 16, out + 16) << 16;
        }
        return (size_t)(at - start) + (size_t)lowest_bit(special | 1ull << 32);
    }
#endif
    *out = fold_ascii(*at);
    return 1;
}
