/* Many small files in one call: reading them, cutting them out of a tar, and hashing them.
 *
 * One SHA-256 is a serial chain, but sixteen of them fit side by side in a vector register. Python has the
 * plain equivalents, which take over where this module is absent and against which it is tested.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define LANES 16
#define BLOCK 64

typedef struct {
    char *data;
    Py_ssize_t size;
} Span;

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef void Compress(Words state[8], const uint8_t *const blocks[LANES]);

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
static inline __attribute__((always_inline)) void compress(Words state[8], const uint8_t *const blocks[LANES]) {
    Words w[16];
    for (int lane = 0; lane < LANES; lane++) {
#pragma GCC unroll 16
        for (int t = 0; t < 16; t++) {
            uint32_t word;
            memcpy(&word, blocks[lane] + 4 * t, 4);
            word = __builtin_bswap32(word);
            memcpy((char *)&w[t] + 4 * lane, &word, 4);
        }
    }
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

__attribute__((target("avx512f"))) static void compress_avx512(Words state[8], const uint8_t *const blocks[LANES]) {
    compress(state, blocks);
}

__attribute__((target("avx2"))) static void compress_avx2(Words state[8], const uint8_t *const blocks[LANES]) {
    compress(state, blocks);
}

/* With these, hashlib on one file at a time outruns AVX2. */
static int has_sha_instructions(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_SHA;
}
#endif

static Compress *compressor(const char *name) {
#if defined(__x86_64__)
    if (!strcmp(name, "avx512") && __builtin_cpu_supports("avx512f")) return compress_avx512;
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

/* The lane's next block. A lane is finished once it has no tail blocks left. */
static inline const uint8_t *take_block(Lane *lane) {
    const uint8_t *block = lane->next;
    lane->next += BLOCK;
    if (!lane->body_blocks) {
        lane->tail_blocks--;
    } else if (!--lane->body_blocks) {
        lane->next = lane->tail;
    }
    return block;
}

static void hash_all(Compress *compress_blocks, const Span *messages, Py_ssize_t count, uint8_t *digests) {
    Lane lanes[LANES] = {0};
    Words state[8] = {0};
    const uint8_t *blocks[LANES];
    for (Py_ssize_t started = 0, finished = 0; finished < count;) {
        for (int i = 0; i < LANES; i++) {
            if (!lanes[i].digest && started < count) {
                start_lane(&lanes[i], messages[started], digests + 32 * started);
                for (int word = 0; word < 8; word++) state[word][i] = INITIAL[word];
                started++;
            }
            blocks[i] = lanes[i].digest ? take_block(&lanes[i]) : lanes[i].tail;
        }
        compress_blocks(state, blocks);
        for (int i = 0; i < LANES; i++) {
            if (lanes[i].digest && !lanes[i].tail_blocks) {
                for (int k = 0; k < 32; k++) lanes[i].digest[k] = (uint8_t)(state[k / 4][i] >> (24 - k % 4 * 8));
                lanes[i].digest = NULL;
                finished++;
            }
        }
    }
}

/* The buffers of a tuple of bytes, which cannot change or go away while the caller holds the tuple. */
static Span *spans_of(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Span *spans = PyMem_Calloc((size_t)count + 1, sizeof *spans);
    if (!spans) return (Span *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &spans[i].data, &spans[i].size) < 0) {
            PyMem_Free(spans);
            return NULL;
        }
    }
    return spans;
}

static PyObject *supports(PyObject *module, PyObject *args) {
    const char *name;
    return PyArg_ParseTuple(args, "s", &name) ? PyBool_FromLong(compressor(name) != NULL) : NULL;
}

static PyObject *sha256_each(PyObject *module, PyObject *args) {
    PyObject *contents;
    const char *name;
    if (!PyArg_ParseTuple(args, "O!s", &PyTuple_Type, &contents, &name)) return NULL;
    Compress *compress_blocks = compressor(name);
    if (!compress_blocks) return PyErr_Format(PyExc_ValueError, "this processor has no %s", name);
    Py_ssize_t count = PyTuple_Size(contents);
    Span *messages = spans_of(contents);
    PyObject *digests = messages ? PyBytes_FromStringAndSize(NULL, 32 * count) : NULL;
    if (digests) {
        uint8_t *out = (uint8_t *)PyBytes_AsString(digests);
        Py_BEGIN_ALLOW_THREADS
        hash_all(compress_blocks, messages, count, out);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(messages);
    return digests;
}

static int read_exactly(const char *path, Span content) {
    int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return 0;
    char beyond;
    struct iovec parts[2] = {{content.data, (size_t)content.size}, {&beyond, 1}};
    int exact = readv(descriptor, parts, 2) == content.size;
    close(descriptor);
    return exact;
}

static PyObject *blank_contents(PyObject *sizes) {
    Py_ssize_t count = PyTuple_Size(sizes);
    PyObject *contents = PyTuple_New(count);
    for (Py_ssize_t i = 0; contents && i < count; i++) {
        Py_ssize_t size = PyLong_AsSsize_t(PyTuple_GetItem(sizes, i));
        PyObject *content = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, size);
        if (!content || PyTuple_SetItem(contents, i, content) < 0) Py_CLEAR(contents);
    }
    return contents;
}

static PyObject *read_each(PyObject *module, PyObject *args) {
    PyObject *paths, *sizes;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &paths, &PyTuple_Type, &sizes)) return NULL;
    Py_ssize_t count = PyTuple_Size(paths);
    if (PyTuple_Size(sizes) != count) return PyErr_Format(PyExc_ValueError, "each path needs a size");
    Span *names = spans_of(paths);
    PyObject *contents = names ? blank_contents(sizes) : NULL;
    Span *buffers = contents ? spans_of(contents) : NULL;
    if (buffers) {
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            if (!read_exactly(names[i].data, buffers[i])) buffers[i].data = NULL;
        }
        Py_END_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            if (!buffers[i].data) PyTuple_SetItem(contents, i, Py_NewRef(Py_None));
        }
    } else {
        Py_CLEAR(contents);
    }
    PyMem_Free(names);
    PyMem_Free(buffers);
    return contents;
}

#define TAR_BLOCK 512

/* A number as `digits` octal digits and a NUL, or -1. */
static int64_t octal(const uint8_t *field, int digits) {
    int64_t value = 0;
    for (int i = 0; i < digits; i++) {
        if ((field[i] & ~7) != '0') return -1;
        value = value << 3 | (field[i] & 7);
    }
    return field[digits] ? -1 : value;
}

static int all_zeros(const uint8_t *bytes, Py_ssize_t size) {
    uint8_t any = 0;
    for (Py_ssize_t i = 0; i < size; i++) any |= bytes[i];
    return !any;
}

/* The size of the member at `header` if it is a regular file, spelt the usual way and wholly there; else -1. */
static int64_t plain_file_size(const uint8_t *header, Py_ssize_t room) {
    if (room < TAR_BLOCK || header[156] != '0' || header[345] || header[155] != ' ') return -1;
    if (memcmp(header + 257, "ustar\0" "00", 8) && memcmp(header + 257, "ustar  ", 8)) return -1;
    int64_t sum = 8 * ' ', size = octal(header + 124, 11), padding = -size & (TAR_BLOCK - 1);
    for (int i = 0; i < TAR_BLOCK; i++) sum += header[i];
    for (int i = 148; i < 156; i++) sum -= header[i];
    if (sum != octal(header + 148, 6) || octal(header + 100, 7) < 0) return -1;
    if (size < 0 || size + padding > room - TAR_BLOCK) return -1;
    return all_zeros(header + TAR_BLOCK + size, (Py_ssize_t)padding) ? size : -1;
}

/* The length of a name that needs no tidying: no component is empty, or ends in a dot. Else 0. */
static Py_ssize_t plain_name_size(const char *name) {
    Py_ssize_t size = (Py_ssize_t)strnlen(name, 100);
    for (Py_ssize_t i = 0; i < size; i++) {
        if ((name[i] == '/' || name[i] == '.') && (i + 1 == size || name[i + 1] == '/')) return 0;
    }
    return size;
}

static PyObject *plain_tar_files(PyObject *module, PyObject *args) {
    const char *chunk;
    Py_ssize_t chunk_size, offset;
    PyObject *member_type;
    if (!PyArg_ParseTuple(args, "y#nO", &chunk, &chunk_size, &offset, &member_type)) return NULL;
    if (offset < 0 || offset > chunk_size) return PyErr_Format(PyExc_ValueError, "the offset is outside the chunk");
    PyObject *members = PyList_New(0);
    while (members) {
        const char *header = chunk + offset;
        Py_ssize_t size = (Py_ssize_t)plain_file_size((const uint8_t *)header, chunk_size - offset);
        Py_ssize_t name_size = size < 0 ? 0 : plain_name_size(header);
        if (!name_size) return Py_BuildValue("Nn", members, offset);
        const char *kind = octal((const uint8_t *)header + 100, 7) & 0100 ? "x" : "f";
        PyObject *name = PyUnicode_DecodeUTF8(header, name_size, "surrogateescape");
        PyObject *member = PyObject_CallFunction(member_type, "sNny#", kind, name, size, header + TAR_BLOCK, size);
        if (!member || PyList_Append(members, member) < 0) Py_CLEAR(members);
        Py_XDECREF(member);
        offset += TAR_BLOCK + size + (-size & (TAR_BLOCK - 1));
    }
    return NULL;
}

static PyMethodDef METHODS[] = {
    {"plain_tar_files", plain_tar_files, METH_VARARGS, NULL},
    {"supports", supports, METH_VARARGS, NULL},
    {"sha256_each", sha256_each, METH_VARARGS, NULL},
    {"read_each", read_each, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_batch", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__batch(void) { return PyModuleDef_Init(&MODULE); }
