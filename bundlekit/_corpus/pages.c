/* The loops of parquet.py: Snappy, and Parquet's encodings. Each returns False for input that is not
 * regular, and never reads or writes outside the buffers that it is given. */

#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { LITERAL, NEAR_COPY, COPY, FAR_COPY };
enum { STRIDE = 32, LONGEST = 64, LONG_LITERAL = 61, PADDING = 8 };

typedef struct { uint8_t bytes[16]; } Lane;

static uint64_t little_endian(const uint8_t *at, size_t size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | at[size];
    return value;
}

static int take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        *value |= (uint64_t)(**at & 127) << shift;
        if (*(*at)++ < 128) return 1;
    }
    return 0;
}

/* Both halves are loaded before either is stored, so the two places may overlap. */
static inline void move_stride(uint8_t *to, const uint8_t *from) {
    Lane low, high;
    memcpy(&low, from, 16), memcpy(&high, from + 16, 16);
    memcpy(to, &low, 16), memcpy(to + 16, &high, 16);
}

/* For each tag: the length, the offset's high bits, the mask of its low ones, and the least offset that the quick loop
 * takes. That leaves out a copy that overlaps itself, and the rare tags, whose offset comes out as 0. */
#define LENGTH(tag) ((tag) % 4 == NEAR_COPY ? 4 + (tag) / 4 % 8 : 1 + (tag) / 4)
#define TAG(tag) \
    {LENGTH(tag), (tag) % 4 == NEAR_COPY ? (tag) / 32 << 8 : 0, \
     (tag) % 4 == NEAR_COPY ? 0xFF : (tag) % 4 == COPY ? 0xFFFF : 0, \
     (tag) % 4 == LITERAL && LENGTH(tag) < LONG_LITERAL ? 0 : LENGTH(tag)}
#define TAGS4(tag) TAG(tag), TAG(tag + 1), TAG(tag + 2), TAG(tag + 3)
#define TAGS16(tag) TAGS4(tag), TAGS4(tag + 4), TAGS4(tag + 8), TAGS4(tag + 12)
#define TAGS64(tag) TAGS16(tag), TAGS16(tag + 16), TAGS16(tag + 32), TAGS16(tag + 48)
static const struct { uint16_t length, high, mask, least_offset; } TAGS[256] = {
    TAGS64(0), TAGS64(64), TAGS64(128), TAGS64(192)};

static int unsnappy(const uint8_t *at, const uint8_t *end, uint8_t *start, uint8_t *stop) {
    uint8_t *out = start;
    uint64_t size;
    if (!take_varint(&at, end, &size) || size != (uint64_t)(stop - start)) return 0;
    while (at < end) {
        /* Whether a literal or a copy comes next cannot be predicted, so this loop does not branch on it. */
        while (end - at > LONGEST + 1 && stop - out >= LONGEST) {
            size_t tag = *at, kind = tag % 4, length = TAGS[tag].length, literal = -(size_t)(kind == LITERAL);
            size_t offset = TAGS[tag].high | ((at[1] | at[2] << 8) & TAGS[tag].mask);
            if (offset < TAGS[tag].least_offset || offset > (size_t)(out - start)) break;
            uintptr_t copied = (uintptr_t)(out - offset);
            const uint8_t *from = (const uint8_t *)(copied ^ ((copied ^ (uintptr_t)(at + 1)) & literal));
            move_stride(out, from);
            if (length > STRIDE) move_stride(out + STRIDE, from + STRIDE);
            out += length, at += 1 + kind + ((tag / 4 + 1) & literal);
        }
        size_t tag = *at++, kind = tag % 4, extra = kind == FAR_COPY ? 4 : kind;
        uint64_t length = LENGTH(tag);
        if (kind == LITERAL && length >= LONG_LITERAL) extra = (size_t)length - LONG_LITERAL + 1;
        if ((size_t)(end - at) < extra) return 0;
        uint64_t number = TAGS[tag].high | little_endian(at, extra);
        at += extra;
        if (kind == LITERAL && extra) length = number + 1;
        if (length > (uint64_t)(stop - out)) return 0;
        if (kind == LITERAL) {
            if (length > (uint64_t)(end - at)) return 0;
            memcpy(out, at, (size_t)length);
            at += length;
        } else {
            if (!number || number > (uint64_t)(out - start)) return 0;
            if (number == 1) memset(out, out[-1], (size_t)length);
            else for (size_t i = 0; i < length; i++) out[i] = (out - number)[i];
        }
        out += length;
    }
    return out == stop;
}

/* Some writers end a page with a few zeros. Anything more that is left over may be text that damage has hidden. */
static int is_spent(const uint8_t *rest, size_t size) { return size <= PADDING && !little_endian(rest, size); }

/* Each value is its length in four bytes, and then itself. */
static int locate(const uint8_t *values, size_t size, int64_t *starts, int64_t *lengths, size_t count) {
    size_t at = 0;
    for (size_t i = 0; i < count; i++) {
        if (size - at < 4) return 0;
        size_t length = (size_t)little_endian(values + at, 4);
        if (length > size - (at += 4)) return 0;
        starts[i] = (int64_t)at, lengths[i] = (int64_t)length;
        at += length;
    }
    return is_spent(values + at, size - at);
}

/* Runs of one number alternate with groups of eight numbers, packed at `width` bits each. */
static int unpack(const uint8_t *at, const uint8_t *end, size_t width, int64_t *out, size_t count) {
    if (width > 32) return 0;
    while (count) {
        uint64_t header;
        if (!take_varint(&at, end, &header) || header < 2 || header >> 31) return 0;
        size_t is_packed = header & 1, left = (size_t)(end - at);
        uint64_t promised = is_packed ? header / 2 * 8 : header / 2;
        size_t run = promised < count ? (size_t)promised : count;
        uint64_t size = is_packed ? promised / 8 * width : (width + 7) / 8;
        if (size > left || (!is_packed && promised > count)) return 0;
        for (size_t i = 0; i < run; i++) {
            uint64_t bit = is_packed ? (uint64_t)i * width : 0;
            uint64_t bits = little_endian(at + bit / 8, (bit % 8 + width + 7) / 8);
            out[i] = (int64_t)(is_packed ? bits >> bit % 8 & ((1ull << width) - 1) : bits);
        }
        at += size, out += run, count -= run;
    }
    return is_spent(at, (size_t)(end - at));
}

static int gather(const Py_buffer *values, const int64_t *starts, const int64_t *lengths, size_t count, Py_buffer *to) {
    uint64_t size = (uint64_t)values->len, room = (uint64_t)to->len;
    uint8_t *out = to->buf;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = (uint64_t)starts[i], length = (uint64_t)lengths[i];
        if (start > size || length > size - start || length > room) return 0;
        if (length) memcpy(out, (const uint8_t *)values->buf + start, (size_t)length);
        out += length, room -= length;
    }
    return !room;
}

#define END(buffer) ((uint8_t *)(buffer).buf + (buffer).len)
#define COUNT(buffer) ((size_t)(buffer).len / 8)
#define RETURN_WITHOUT_GIL(buffers, work) \
    int is_regular; \
    Py_BEGIN_ALLOW_THREADS \
    is_regular = (work); \
    Py_END_ALLOW_THREADS \
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) PyBuffer_Release(&buffers[i]); \
    return PyBool_FromLong(is_regular)

static PyObject *call_unsnappy(PyObject *module, PyObject *arguments) {
    Py_buffer b[2];
    if (!PyArg_ParseTuple(arguments, "y*w*", &b[0], &b[1])) return NULL;
    RETURN_WITHOUT_GIL(b, unsnappy(b[0].buf, END(b[0]), b[1].buf, END(b[1])));
}

static PyObject *call_locate(PyObject *module, PyObject *arguments) {
    Py_buffer b[3];
    if (!PyArg_ParseTuple(arguments, "y*w*w*", &b[0], &b[1], &b[2])) return NULL;
    RETURN_WITHOUT_GIL(b, b[1].len == b[2].len && locate(b[0].buf, (size_t)b[0].len, b[1].buf, b[2].buf, COUNT(b[1])));
}

static PyObject *call_unpack(PyObject *module, PyObject *arguments) {
    Py_buffer b[2];
    unsigned char width;
    if (!PyArg_ParseTuple(arguments, "y*bw*", &b[0], &width, &b[1])) return NULL;
    RETURN_WITHOUT_GIL(b, unpack(b[0].buf, END(b[0]), width, b[1].buf, COUNT(b[1])));
}

static PyObject *call_gather(PyObject *module, PyObject *arguments) {
    Py_buffer b[4];
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*", &b[0], &b[1], &b[2], &b[3])) return NULL;
    RETURN_WITHOUT_GIL(b, b[1].len == b[2].len && gather(&b[0], b[1].buf, b[2].buf, COUNT(b[1]), &b[3]));
}

static PyMethodDef functions[] = {
    {"unsnappy", call_unsnappy, METH_VARARGS, NULL},
    {"locate", call_locate, METH_VARARGS, NULL},
    {"unpack", call_unpack, METH_VARARGS, NULL},
    {"gather", call_gather, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_pages", .m_methods = functions};

PyMODINIT_FUNC PyInit__pages(void) { return PyModuleDef_Init(&definition); }
