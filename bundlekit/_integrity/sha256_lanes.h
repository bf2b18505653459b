/* SHA-256 of many messages. One is a serial chain, but sixteen fit side by side in a vector register. */
#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

#define LANES 16
#define BLOCK 64

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef const uint8_t *const Blocks[LANES];
typedef void Compress(Words state[8], Blocks blocks, size_t count);

static const uint32_t INITIAL[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
};

#if defined(__x86_64__)
static const uint32_t ROUND[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

#define ROTATE(x, n) ((x) >> (n) | (x) << (32 - (n)))

/* FIPS 180-4, section 6.2.2, on one block of each lane. */
static inline __attribute__((always_inline)) void compress(Words state[8], Words w[16]) {
    Words a = state[0], b = state[1], c = state[2], d = state[3];
    Words e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (int t = 0; t < 64; t++) {
        if (t >= 16) {
            Words x = w[(t - 15) & 15], y = w[(t - 2) & 15];
            w[t & 15] += (ROTATE(x, 7) ^ ROTATE(x, 18) ^ x >> 3) + w[(t - 7) & 15] +
                         (ROTATE(y, 17) ^ ROTATE(y, 19) ^ y >> 10);
        }
        Words t1 = h + (ROTATE(e, 6) ^ ROTATE(e, 11) ^ ROTATE(e, 25)) + (g ^ (e & (f ^ g))) + ROUND[t] + w[t & 15];
        Words t2 = (ROTATE(a, 2) ^ ROTATE(a, 13) ^ ROTATE(a, 22)) + (b ^ ((a ^ b) & (c ^ b)));
        h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

__attribute__((target("avx512f,avx512bw"))) static void compress_avx512(Words state[8], Blocks blocks, size_t count) {
    const __m512i big_endian = _mm512_set4_epi32(0x0c0d0e0f, 0x08090a0b, 0x04050607, 0x00010203);
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for (size_t offset = 0; offset < count * BLOCK; offset += BLOCK) {
        Words w[16], mixed[16];
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) {
            __builtin_prefetch(blocks[lane] + offset + 4 * BLOCK);
            w[lane] = (Words)_mm512_shuffle_epi8(_mm512_loadu_si512(blocks[lane] + offset), big_endian);
        }
        /* Four perfect shuffles transpose the 16 by 16 words. */
#pragma GCC unroll 4
        for (int pass = 0; pass < 4; pass++) {
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) {
                mixed[2 * i] = (Words)_mm512_permutex2var_epi32((__m512i)w[i], low, (__m512i)w[i + 8]);
                mixed[2 * i + 1] = (Words)_mm512_permutex2var_epi32((__m512i)w[i], high, (__m512i)w[i + 8]);
            }
#pragma GCC unroll 16
            for (int i = 0; i < 16; i++) w[i] = mixed[i];
        }
        compress(state, w);
    }
}

__attribute__((target("avx2"))) static void compress_avx2(Words state[8], Blocks blocks, size_t count) {
    for (size_t offset = 0; offset < count * BLOCK; offset += BLOCK) {
        Words w[16];
        for (int lane = 0; lane < LANES; lane++) {
#pragma GCC unroll 16
            for (int t = 0; t < 16; t++) {
                uint32_t word;
                memcpy(&word, blocks[lane] + offset + 4 * t, 4);
                word = __builtin_bswap32(word);
                memcpy((char *)&w[t] + 4 * lane, &word, 4);
            }
        }
        compress(state, w);
    }
}

/* With these, hashlib on one file at a time outruns AVX2. */
static int has_sha_instructions(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_SHA;
}
#endif

static Compress *compressor(const char *name) {
#if defined(__x86_64__)
    if (!strcmp(name, "avx512") && __builtin_cpu_supports("avx512bw")) return compress_avx512;
    if (!strcmp(name, "avx2") && __builtin_cpu_supports("avx2") && !has_sha_instructions()) return compress_avx2;
#endif
    return NULL;
}

typedef struct {
    uint8_t *digest; /* NULL while the lane is idle */
    const uint8_t *next;
    size_t body_blocks, tail_blocks;
    uint8_t tail[2 * BLOCK];
} Lane;

static void start_lane(Lane *lane, Span message, uint8_t *digest) {
    size_t size = (size_t)message.size, rest = size % BLOCK;
    lane->digest = digest;
    lane->body_blocks = size / BLOCK;
    lane->tail_blocks = rest < BLOCK - 8 ? 1 : 2;
    lane->next = lane->body_blocks ? (const uint8_t *)message.data : lane->tail;
    memset(lane->tail, 0, sizeof lane->tail);
    memcpy(lane->tail, message.data + size - rest, rest);
    lane->tail[rest] = 0x80;
    for (int i = 0; i < 8; i++) lane->tail[lane->tail_blocks * BLOCK - 1 - i] = (uint8_t)((uint64_t)size * 8 >> 8 * i);
}

/* How many blocks lie in a row at the lane's `next`. A lane is finished once it has none. */
static size_t blocks_ahead(const Lane *lane) { return lane->body_blocks ? lane->body_blocks : lane->tail_blocks; }

static void advance(Lane *lane, size_t count) {
    lane->next += count * BLOCK;
    if (!lane->body_blocks) {
        lane->tail_blocks -= count;
    } else if (!(lane->body_blocks -= count)) {
        lane->next = lane->tail;
    }
}

static void hash_all(Compress *compress_blocks, const Span *messages, Py_ssize_t count, uint8_t *digests) {
    Lane lanes[LANES] = {0};
    Words state[8] = {0};
    const uint8_t *blocks[LANES];
    for (Py_ssize_t started = 0, finished = 0; finished < count;) {
        const Lane *shortest = NULL;
        for (int i = 0; i < LANES; i++) {
            if (!lanes[i].digest && started < count) {
                start_lane(&lanes[i], messages[started], digests + 32 * started);
                for (int word = 0; word < 8; word++) state[word][i] = INITIAL[word];
                started++;
            }
            if (lanes[i].digest && (!shortest || blocks_ahead(&lanes[i]) < blocks_ahead(shortest))) shortest = &lanes[i];
        }
        /* An idle lane shadows a busy one, and its result is dropped. */
        for (int i = 0; i < LANES; i++) blocks[i] = lanes[i].digest ? lanes[i].next : shortest->next;
        size_t run = blocks_ahead(shortest);
        compress_blocks(state, blocks, run);
        for (int i = 0; i < LANES; i++) {
            if (!lanes[i].digest) continue;
            advance(&lanes[i], run);
            if (blocks_ahead(&lanes[i])) continue;
            for (int k = 0; k < 32; k++) lanes[i].digest[k] = (uint8_t)(state[k / 4][i] >> (24 - k % 4 * 8));
            lanes[i].digest = NULL;
            finished++;
        }
    }
}
