/* JSON lines to columns of text, with no Python object per row. jsonl.py does the same in Python. */

#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SSE2__) && defined(__GNUC__) && !defined(BUNDLEKIT_PORTABLE)
#include <emmintrin.h>
#define HAVE_SSE2
#endif

enum { MAX_DEPTH = 200, SLACK = 64, LONG_COPY = 1 << 18 };

typedef struct { void *items; size_t count, room; } Vector;
/* Field 0 is the row itself. Keys and strings lie in the parser's `text`. */
typedef struct { size_t parent, key, key_size, last_string, first_string; } Field;
typedef struct { size_t row, start, size, next; } String; /* `next`: 1 + the field's next string, or 0 */
typedef struct { size_t field, string; } Pending;

typedef struct {
    const uint8_t *at, *end;
    uint8_t *text, *out;
    Vector fields, strings, pending, line_starts, bad_rows;
    size_t *slots, slot_mask;
    int out_of_memory;
} Parser;

#define ITEMS(type, vector) ((type *)(vector).items)
#define PUSH(parser, type, vector, ...) \
    (reserve(parser, &(vector), sizeof(type)) && (ITEMS(type, vector)[(vector).count++] = (type){__VA_ARGS__}, 1))

static int reserve(Parser *parser, Vector *vector, size_t item_size) {
    if (vector->count < vector->room) return 1;
    void *grown = realloc(vector->items, (2 * vector->room + 64) * item_size);
    if (grown) vector->items = grown, vector->room = 2 * vector->room + 64;
    else parser->out_of_memory = 1;
    return grown != NULL;
}

/* The next byte that is not white space, or 0 at the end of the line. */
static uint8_t peek(Parser *parser) {
    for (; parser->at < parser->end; parser->at++)
        if (*parser->at != ' ' && *parser->at != '\t' && *parser->at != '\r') return *parser->at;
    return 0;
}

static int take(Parser *parser, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(parser->end - parser->at) < size || memcmp(parser->at, word, size)) return 0;
    parser->at += size;
    return 1;
}

static int take_digits(Parser *parser) {
    const uint8_t *start = parser->at;
    while (parser->at < parser->end && *parser->at >= '0' && *parser->at <= '9') parser->at++;
    return parser->at > start;
}

static int parse_scalar(Parser *parser) {
    if (take(parser, "null") || take(parser, "true") || take(parser, "false") || take(parser, "NaN")) return 1;
    take(parser, "-");
    if (take(parser, "Infinity")) return 1;
    if (!take(parser, "0") && !take_digits(parser)) return 0;
    if (take(parser, ".") && !take_digits(parser)) return 0;
    if (!take(parser, "e") && !take(parser, "E")) return 1;
    if (!take(parser, "+")) take(parser, "-");
    return take_digits(parser);
}

/* The value of the `\uXXXX` at `at`, or -1. */
static int32_t code_unit(const uint8_t *at, const uint8_t *end) {
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        if (at[i] >= '0' && at[i] <= '9') unit = unit * 16 + at[i] - '0';
        else if ((at[i] | 32) >= 'a' && (at[i] | 32) <= 'f') unit = unit * 16 + (at[i] | 32) - 'a' + 10;
        else return -1;
    }
    return unit;
}

static uint8_t *put_character(uint8_t *out, int32_t point) {
    if (point >= 0xDC80 && point <= 0xDCFF) { /* How Python spells a byte that is not UTF-8. */
        *out++ = (uint8_t)point;
    } else if (point < 0x80 || (point >= 0xD800 && point <= 0xDFFF)) {
        *out++ = point < 0x80 ? (uint8_t)point : '?';
    } else {
        int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
        *out++ = (uint8_t)(0xFF80 >> more | point >> 6 * more);
        while (more--) *out++ = 0x80 | (point >> 6 * more & 63);
    }
    return out;
}

/* Appends the string whose opening quote is at `parser->at` to the text. */
static int parse_string(Parser *parser) {
    static const uint8_t UNESCAPED[256] = {
        ['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = 8, ['f'] = 12, ['n'] = 10, ['r'] = 13, ['t'] = 9};
    const uint8_t *at = parser->at + 1, *end = parser->end;
    uint8_t *out = parser->out;
    for (;;) {
#ifdef HAVE_SSE2
        /* A block's escapes come from one mask, so that finding each does not wait for the one before. */
        while (end - at >= 128) {
            uint64_t stops = 0;
            for (int i = 0; i < 64; i += 16) {
                __m128i bytes = _mm_loadu_si128((const __m128i *)(at + i));
                __m128i quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"'));
                __m128i backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'));
                stops |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(quotes, backslashes)) << i;
            }
            size_t done = 0;
            memcpy(out, at, 64);
            while (stops) {
                size_t stop = (size_t)__builtin_ctzll(stops);
                out += stop - done;
                if (at[stop] == '"' || !UNESCAPED[at[stop + 1]]) {
                    at += stop;
                    goto stopped;
                }
                *out++ = UNESCAPED[at[stop + 1]];
                done = stop + 2;
                stops &= ~(3ull << stop);
                if (done < 64) memcpy(out, at + done, 64);
            }
            if (done < 64) out += 64 - done, done = 64;
            at += done;
        }
#endif
        while (at < end && *at != '"' && *at != '\\') *out++ = *at++;
        if (at == end) return 0;
#ifdef HAVE_SSE2
    stopped:
#endif
        if (*at == '"') break;
        if (end - at > 1 && UNESCAPED[at[1]]) {
            *out++ = UNESCAPED[at[1]];
            at += 2;
            continue;
        }
        int32_t point = code_unit(at, end), low;
        if (point < 0) return 0;
        at += 6;
        if (point >> 10 == 0xD800 >> 10 && (low = code_unit(at, end)) >= 0xDC00 && low <= 0xDFFF)
            point = 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00, at += 6;
        out = put_character(out, point);
    }
    parser->at = at + 1, parser->out = out;
    return 1;
}

static size_t *slot_of(Parser *parser, size_t parent, size_t key, size_t size) {
    uint64_t hash = (parent + 1) * 0x9E3779B97F4A7C15ull;
    for (size_t i = 0; i < size; i++) hash = (hash ^ parser->text[key + i]) * 0x100000001B3ull;
    for (size_t at = (size_t)(hash ^ hash >> 32);; at++) {
        size_t *slot = &parser->slots[at & parser->slot_mask];
        const Field *field = &ITEMS(Field, parser->fields)[*slot];
        if (!*slot || (field->parent == parent && field->key_size == size &&
                       !memcmp(parser->text + field->key, parser->text + key, size)))
            return slot;
    }
}

static int grow_slots(Parser *parser) {
    free(parser->slots);
    parser->slot_mask = parser->slot_mask * 4 + 3;
    parser->slots = calloc(parser->slot_mask + 1, sizeof *parser->slots);
    parser->out_of_memory |= !parser->slots;
    for (size_t i = 1; parser->slots && i < parser->fields.count; i++) {
        const Field *field = &ITEMS(Field, parser->fields)[i];
        *slot_of(parser, field->parent, field->key, field->key_size) = i;
    }
    return parser->slots != NULL;
}

/* The field that the next key names, or 0 if there is no key. */
static size_t parse_key(Parser *parser, size_t parent) {
    size_t key = (size_t)(parser->out - parser->text);
    if (peek(parser) != '"' || !parse_string(parser) || peek(parser) != ':') return 0;
    parser->at++;
    if (parser->fields.count * 2 > parser->slot_mask && !grow_slots(parser)) return 0;
    size_t size = (size_t)(parser->out - parser->text) - key, *slot = slot_of(parser, parent, key, size);
    if (!*slot && PUSH(parser, Field, parser->fields, parent, key, size, 0, 0)) *slot = parser->fields.count - 1;
    return *slot;
}

static int parse_value(Parser *parser, size_t field, int depth) {
    uint8_t first = peek(parser), closer = first + 2;
    if (first == '"') {
        size_t start = (size_t)(parser->out - parser->text), row = parser->line_starts.count - 1;
        if (!parse_string(parser)) return 0;
        size_t size = (size_t)(parser->out - parser->text) - start;
        return !size || (PUSH(parser, String, parser->strings, row, start, size, 0) &&
                         PUSH(parser, Pending, parser->pending, field, parser->strings.count));
    }
    if (first != '{' && first != '[') return parse_scalar(parser);
    if (depth == MAX_DEPTH) return 0;
    parser->at++;
    for (int more = peek(parser) != closer; more; parser->at += more = peek(parser) == ',') {
        size_t inner = first == '{' ? parse_key(parser, field) : field;
        if ((first == '{' && !inner) || !parse_value(parser, inner, depth + 1)) return 0;
    }
    return peek(parser) == closer && parser->at++;
}

/* Only a row that is sound to its end joins the columns. */
static void accept_row(Parser *parser) {
    for (size_t i = 0; i < parser->pending.count; i++) {
        Pending pending = ITEMS(Pending, parser->pending)[i];
        Field *field = &ITEMS(Field, parser->fields)[pending.field];
        if (field->last_string) ITEMS(String, parser->strings)[field->last_string - 1].next = pending.string;
        else field->first_string = pending.string;
        field->last_string = pending.string;
    }
}

static void parse_lines(Parser *parser, const uint8_t *data, const uint8_t *end) {
    for (const uint8_t *line = data; line < end && !parser->out_of_memory; line = parser->end + 1) {
        const uint8_t *feed = memchr(line, '\n', (size_t)(end - line));
        parser->at = line, parser->end = feed ? feed : end, parser->pending.count = 0;
        take(parser, "\xEF\xBB\xBF");
        peek(parser);
        if (parser->at == parser->end || !PUSH(parser, int64_t, parser->line_starts, parser->at - data)) continue;
        if (parse_value(parser, 0, 0) && !peek(parser) && parser->at == parser->end) accept_row(parser);
        else (void)PUSH(parser, int64_t, parser->bad_rows, (int64_t)parser->line_starts.count - 1);
    }
}

/* (parent, key, data, offsets, rows). The strings that one row has in the field are joined by line feeds. */
static PyObject *build_column(const Parser *parser, const Field *field) {
    const String *strings = parser->strings.items;
    size_t size = 0, count = 0, row = SIZE_MAX;
    for (size_t i = field->first_string; i--; row = strings[i].row, i = strings[i].next)
        size += strings[i].size + (strings[i].row == row), count += strings[i].row != row;
    PyObject *data = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    PyObject *offsets = data ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count + 1) * 8) : NULL;
    PyObject *rows = offsets ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)count * 8) : NULL;
    if (rows) {
        char *start = PyBytes_AsString(data), *out = start;
        int64_t *next_offset = (int64_t *)PyBytes_AsString(offsets), *next_row = (int64_t *)PyBytes_AsString(rows);
        PyThreadState *released = size >= LONG_COPY ? PyEval_SaveThread() : NULL;
        row = SIZE_MAX;
        for (size_t i = field->first_string; i--; row = strings[i].row, i = strings[i].next) {
            if (strings[i].row == row) *out++ = '\n';
            else *next_offset++ = out - start, *next_row++ = (int64_t)strings[i].row;
            memcpy(out, parser->text + strings[i].start, strings[i].size);
            out += strings[i].size;
        }
        *next_offset = out - start;
        if (released) PyEval_RestoreThread(released);
    }
    PyObject *key = rows ? PyBytes_FromStringAndSize((char *)parser->text + field->key, field->key_size) : NULL;
    return Py_BuildValue("nNNNN", (Py_ssize_t)field->parent, key, data, offsets, rows);
}

static PyObject *numbers(const Vector *vector) { return PyBytes_FromStringAndSize(vector->items, vector->count * 8); }

static PyObject *build_result(const Parser *parser) {
    PyObject *columns = PyList_New((Py_ssize_t)parser->fields.count);
    for (size_t i = 0; columns && i < parser->fields.count; i++) {
        PyObject *column = build_column(parser, &ITEMS(Field, parser->fields)[i]);
        if (!column || PyList_SetItem(columns, (Py_ssize_t)i, column)) Py_CLEAR(columns);
    }
    return columns ? Py_BuildValue("NNN", columns, numbers(&parser->line_starts), numbers(&parser->bad_rows)) : NULL;
}

static PyObject *split(PyObject *module, PyObject *arguments) {
    Py_buffer lines;
    if (!PyArg_ParseTuple(arguments, "y*", &lines)) return NULL;
    Parser parser = {0};
    Py_BEGIN_ALLOW_THREADS
    parser.out = parser.text = malloc((size_t)lines.len + SLACK);
    if (parser.text && PUSH(&parser, Field, parser.fields, 0, 0, 0, 0, 0))
        parse_lines(&parser, lines.buf, (const uint8_t *)lines.buf + lines.len);
    Py_END_ALLOW_THREADS
    PyObject *result = parser.text && !parser.out_of_memory ? build_result(&parser) : PyErr_NoMemory();
    free(parser.text), free(parser.slots), free(parser.fields.items), free(parser.strings.items);
    free(parser.pending.items), free(parser.line_starts.items), free(parser.bad_rows.items);
    PyBuffer_Release(&lines);
    return result;
}

static PyMethodDef functions[] = {{"split", split, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_columns", .m_methods = functions};

PyMODINIT_FUNC PyInit__columns(void) { return PyModuleDef_Init(&definition); }
