/* The Python face of the kernel. _kernel.pyi describes each function.
   The headers make one translation unit, so that every step can be inlined. Each builds on those before it: levels,
   fold, steps (with avx2 and avx512), winnow, locate, tokens (with tokens_avx2), blind, table, set, views (with
   markup, lines and prefixes), score, digests, batch. */

#include <Python.h>

#include "score.h"

#include "batch.h"

static PyObject *take_bytes(Vector *vector) {
    PyObject *result = vector->failed
        ? PyErr_NoMemory()
        : PyBytes_FromStringAndSize((char *)vector->items, (Py_ssize_t)(vector->count * sizeof *vector->items));
    free(vector->items);
    *vector = (Vector){0};
    return result;
}

/* Taking the GIL back from another thread costs more than the work on a few bytes. */
static PyThreadState *release_for(Py_ssize_t size) { return size > 1 << 15 ? PyEval_SaveThread() : NULL; }

static void resume(PyThreadState *waiting) {
    if (waiting) PyEval_RestoreThread(waiting);
}

static int as_table(PyObject *capsule, void *table) {
    return (*(const Table **)table = PyCapsule_GetPointer(capsule, "table")) != NULL;
}

static PyObject *fingerprint(PyObject *module, PyObject *arguments) {
    Py_buffer text;
    int widest = WITH_AVX512, channel = WORDS;
    const Table *table = NULL;
    if (!PyArg_ParseTuple(arguments, "y*|iiO&", &text, &widest, &channel, as_table, &table)) return NULL;
    Vector values = {0};
    size_t words = 0;
    PyThreadState *waiting = release_for(text.len);
    ScratchRoom *room = malloc(sizeof *room);
    if (room) words = gather(scratch_in(room), text.buf, (size_t)text.len, channel, level_within(widest), &values);
    else values.failed = 1;
    if (table && reserve(&values, 8)) { /* The vector steps read and write a little past the end. */
        values.count = look_up(table, values.items, values.count, level_within(widest));
        for (size_t i = 0; i < values.count; i++) values.items[i] = table->values[values.items[i]];
    }
    free(room);
    resume(waiting);
    PyBuffer_Release(&text);
    return Py_BuildValue("Nn", take_bytes(&values), (Py_ssize_t)words);
}

/* How many documents `bounds` marks out in `data`, or -1 with an error set. */
static Py_ssize_t count_documents(const Py_buffer *data, const Py_buffer *bounds) {
    const int64_t *offsets = bounds->buf;
    Py_ssize_t count = bounds->len / 8 - 1;
    int sound = count >= 0 && offsets[0] >= 0 && offsets[count] <= data->len;
    for (Py_ssize_t i = 0; i < count; i++) sound &= offsets[i] <= offsets[i + 1];
    if (!sound) PyErr_SetString(PyExc_ValueError, "offsets outside the data");
    return sound ? count : -1;
}

static Py_ssize_t marked_size(const Py_buffer *bounds, Py_ssize_t count) {
    const int64_t *offsets = bounds->buf;
    return count > 0 ? (Py_ssize_t)(offsets[count] - offsets[0]) : 0;
}

static PyObject *fingerprint_batch(PyObject *module, PyObject *arguments) {
    Py_buffer data, bounds;
    int channel, widest = WITH_AVX512;
    if (!PyArg_ParseTuple(arguments, "y*y*i|i", &data, &bounds, &channel, &widest)) return NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = count_documents(&data, &bounds);
    Vector values = {0}, starts = {0}, words = {0}, spare = {0};
    PyThreadState *waiting = release_for(marked_size(&bounds, count));
    ScratchRoom *room = malloc(sizeof *room);
    values.failed = !room;
    for (Py_ssize_t i = 0; i <= count && !values.failed; i++) {
        uint64_t first = values.count;
        append(&starts, &first, 1);
        if (i == count) break;
        const uint8_t *text = (const uint8_t *)data.buf + offsets[i];
        size_t size = (size_t)(offsets[i + 1] - offsets[i]);
        uint64_t length = gather(scratch_in(room), text, size, channel, level_within(widest), &values);
        append(&words, &length, 1);
        drop_repeats(&values, (size_t)first, &spare);
    }
    free(room), free(spare.items);
    resume(waiting);
    PyBuffer_Release(&data);
    PyBuffer_Release(&bounds);
    return count < 0 ? NULL : Py_BuildValue("NNN", take_bytes(&values), take_bytes(&starts), take_bytes(&words));
}

#ifdef HAVE_AVX
static int is_among(const Py_buffer *sorted, uint64_t value) {
    return sorted->len >= 8 && *nearest(sorted->buf, (size_t)sorted->len / 8, value) == value;
}

static PyObject *digest_batch(PyObject *module, PyObject *arguments) {
    Py_buffer data, bounds, sizes = {0}, prefixes = {0};
    int widest;
    if (!PyArg_ParseTuple(arguments, "iy*y*|y*y*", &widest, &data, &bounds, &sizes, &prefixes)) return NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = count_documents(&data, &bounds), total = 0;
    Vector found = {0};
    enum { ROW = sizeof(Digested) / 8 };
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t size = (uint64_t)(offsets[i + 1] - offsets[i]), row[ROW] = {(uint64_t)i};
        if (!size || (sizes.obj && !is_among(&sizes, size))) continue;
        append(&found, row, ROW);
        total += (Py_ssize_t)size;
    }
    int level = level_within(widest);
    Digested *rows = (Digested *)found.items;
    size_t kept = 0;
    PyThreadState *waiting = release_for(total / 4);
    if (level) found.failed |= !digest_documents(data.buf, offsets, rows, found.count / ROW, level);
    for (size_t i = 0; i < found.count / ROW; i++)
        if (!prefixes.obj || is_among(&prefixes, load_eight(rows[i].digest))) rows[kept++] = rows[i];
    found.count = kept * ROW;
    resume(waiting);
    PyBuffer_Release(&data), PyBuffer_Release(&bounds), PyBuffer_Release(&sizes), PyBuffer_Release(&prefixes);
    if (count >= 0 && level) return take_bytes(&found);
    free(found.items);
    return count < 0 ? NULL : Py_NewRef(Py_None);
}
#else
static PyObject *digest_batch(PyObject *module, PyObject *arguments) { return Py_NewRef(Py_None); }
#endif

static PyObject *signatures(PyObject *module, PyObject *arguments) {
    Py_buffer values, bounds, terms;
    int widest = WITH_AVX512;
    if (!PyArg_ParseTuple(arguments, "y*y*y*|i", &values, &bounds, &terms, &widest)) return NULL;
    const int64_t *starts = bounds.buf;
    Py_ssize_t count = count_documents(&(Py_buffer){.len = values.len / 8}, &bounds);
    if (count >= 0 && terms.len != 8 * PERMUTATIONS) count = -1, PyErr_SetString(PyExc_ValueError, "wrong terms");
    Vector found = {0};
    Py_BEGIN_ALLOW_THREADS
    int level = level_within(widest);
    if (count > 0 && reserve(&found, (size_t)count * PERMUTATIONS / 2))
        for (Py_ssize_t i = 0; i < count; i++, found.count += PERMUTATIONS / 2)
            AT_LEVEL(level, sign_set, (const uint64_t *)values.buf + starts[i], (size_t)(starts[i + 1] - starts[i]),
                     terms.buf, (uint32_t *)(found.items + found.count));
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values), PyBuffer_Release(&bounds), PyBuffer_Release(&terms);
    return count < 0 ? NULL : take_bytes(&found);
}

static PyObject *locate(PyObject *module, PyObject *arguments) {
    Py_buffer text;
    if (!PyArg_ParseTuple(arguments, "y*", &text)) return NULL;
    Vector found = {.failed = 1};
    Py_BEGIN_ALLOW_THREADS
    ScratchRoom *room = malloc(sizeof *room);
    if (room) found = locate_text(scratch_in(room), text.buf, (size_t)text.len);
    free(room);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&text);
    return take_bytes(&found);
}

static void *zeros(size_t count, size_t size, int *failed) {
    void *memory = calloc(count + 1, size);
    *failed |= !memory;
    return memory;
}

enum { ARRAYS = 5 };

typedef struct { Table table; Py_buffer arrays[ARRAYS]; } HeldTable;

static void free_table(HeldTable *held) {
    for (int i = 0; i < ARRAYS; i++) PyBuffer_Release(&held->arrays[i]);
    free(held->table.filter), free(held->table.directory), free(held);
}

static void drop_table(PyObject *capsule) { free_table(PyCapsule_GetPointer(capsule, "table")); }

static PyObject *new_table(PyObject *module, PyObject *arguments) {
    HeldTable *held = calloc(1, sizeof *held);
    if (!held) return PyErr_NoMemory();
    Py_buffer *values = held->arrays, *group_of = values + 1, *starts = values + 2;
    Py_buffer *members = values + 3, *needed = values + 4;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*", values, group_of, starts, members, needed)) {
        free(held);
        return NULL;
    }
    Table *table = &held->table;
    *table = (Table){values->buf, group_of->buf, starts->buf, members->buf, needed->buf,
                     (size_t)values->len / 8, (size_t)starts->len / 4 - 1, (size_t)needed->len / 4};
    PyObject *capsule = NULL;
    if (group_of->len * 2 != values->len || starts->len < 4 || !is_consistent(table, (size_t)members->len / 4))
        PyErr_SetString(PyExc_ValueError, "unsound postings");
    else capsule = index_values(table) ? PyCapsule_New(held, "table", drop_table) : PyErr_NoMemory();
    if (!capsule) free_table(held);
    return capsule;
}

static void free_scorer(Scorer *scorer) {
    for (size_t i = 0; i < MEMO_SLOTS; i++) free(scorer->memos[i].hits.items);
    free(scorer->too_few.hits.items), free(scorer->is_hit), free(scorer->hits.items), free(scorer->groups);
    free(scorer->targets), free(scorer->group_hits), free(scorer->target_hits), free(scorer->best);
    free(scorer->documents), free(scorer->last_hits), free(scorer->is_first), free(scorer->held.slots), free(scorer);
}

static void drop_scorer(PyObject *capsule) {
    free_scorer(PyCapsule_GetPointer(capsule, "scorer"));
    Py_DecRef(PyCapsule_GetContext(capsule));
}

static PyObject *new_scorer(PyObject *module, PyObject *arguments) {
    PyObject *owner;
    unsigned char keep;
    int covers, widest = WITH_AVX512;
    if (!PyArg_ParseTuple(arguments, "Obp|i", &owner, &keep, &covers, &widest)) return NULL;
    const Table *table = PyCapsule_GetPointer(owner, "table");
    if (!table) return NULL;
    Scorer *scorer = calloc(1, sizeof *scorer);
    if (!scorer) return PyErr_NoMemory();
    int failed = 0;
    scorer->table = table, scorer->keep = keep, scorer->covers = covers, scorer->level = level_within(widest);
    scorer->is_hit = zeros(table->value_count / 64, 8, &failed);
    scorer->groups = zeros(table->group_count, 4, &failed);
    scorer->group_hits = zeros(table->group_count, 4, &failed);
    scorer->last_hits = zeros(table->group_count, 4, &failed);
    scorer->is_first = zeros(table->target_count, 1, &failed);
    scorer->targets = zeros(table->target_count, 4, &failed);
    scorer->target_hits = zeros(table->target_count, 4, &failed);
    scorer->best = zeros(table->target_count * keep, 4, &failed);
    scorer->documents = zeros(table->target_count, 8, &failed);
    PyObject *capsule = failed ? PyErr_NoMemory() : PyCapsule_New(scorer, "scorer", drop_scorer);
    if (capsule) PyCapsule_SetContext(capsule, Py_NewRef(owner));
    else free_scorer(scorer);
    return capsule;
}

static int as_scorer(PyObject *capsule, void *scorer) {
    return (*(Scorer **)scorer = PyCapsule_GetPointer(capsule, "scorer")) != NULL;
}

static PyObject *score(PyObject *module, PyObject *arguments) {
    PyObject *result = NULL;
    Py_buffer data, bounds;
    Scan scan;
    if (!PyArg_ParseTuple(arguments, "(O&O&O&)ppy*y*", as_scorer, &scan.large, as_scorer, &scan.small, as_scorer,
                          &scan.phrases, &scan.blind, &scan.numbers, &data, &bounds))
        return NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = count_documents(&data, &bounds);
    if (count >= 0) {
        size_t most_words = 0;
        PyThreadState *waiting = release_for(marked_size(&bounds, count));
        for (Py_ssize_t i = 0; i < count; i++) {
            const uint8_t *text = (const uint8_t *)data.buf + offsets[i];
            size_t words = score_text(&scan, text, (size_t)(offsets[i + 1] - offsets[i]), (uint64_t)i);
            if (words > most_words) most_words = words;
        }
        resume(waiting);
        result = Py_BuildValue("NNNNNn", take_bytes(&scan.large->ranked), take_bytes(&scan.small->ranked),
                               take_bytes(&scan.large->shared), take_bytes(&scan.large->firsts),
                               take_bytes(&scan.phrases->ranked), (Py_ssize_t)most_words);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&bounds);
    return result;
}

static PyObject *document_counts(PyObject *module, PyObject *capsule) {
    Scorer *scorer = PyCapsule_GetPointer(capsule, "scorer");
    if (!scorer) return NULL;
    for (size_t i = 0; i < MEMO_SLOTS; i++) settle(scorer, &scorer->memos[i]);
    return PyBytes_FromStringAndSize((char *)scorer->documents, (Py_ssize_t)scorer->table->target_count * 8);
}

static PyObject *steps_taken(PyObject *module, PyObject *capsule) {
    Scorer *scorer = PyCapsule_GetPointer(capsule, "scorer");
    return scorer ? PyLong_FromUnsignedLongLong(scorer->steps) : NULL;
}

static PyMethodDef functions[] = {
    {"fingerprint", fingerprint, METH_VARARGS, NULL},
    {"fingerprint_batch", fingerprint_batch, METH_VARARGS, NULL},
    {"digest_batch", digest_batch, METH_VARARGS, NULL},
    {"signatures", signatures, METH_VARARGS, NULL},
    {"locate", locate, METH_VARARGS, NULL},
    {"new_table", new_table, METH_VARARGS, NULL},
    {"new_scorer", new_scorer, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {"document_counts", document_counts, METH_O, NULL},
    {"steps_taken", steps_taken, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) {
    prepare_blind(), prepare_lines();
#ifdef HAVE_AVX
    prepare_avx2(), prepare_tokens_avx2();
#endif
    return PyModuleDef_Init(&definition);
}
