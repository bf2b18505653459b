/* The Python face of the kernel. _kernel.pyi describes each function. */

#include <Python.h>

#include "blind.h"

static PyObject *take_bytes(Vector *vector) {
    PyObject *result = vector->failed
        ? PyErr_NoMemory()
        : PyBytes_FromStringAndSize((char *)vector->items, (Py_ssize_t)(vector->count * sizeof *vector->items));
    free(vector->items);
    *vector = (Vector){0};
    return result;
}

static void collect(void *context, uint64_t *values, size_t count) { append(context, values, count); }

enum { WORDS, SHINGLES, BLIND };

/* Appends a text's values on one channel, and returns its number of words. */
static size_t gather(Scratch *scratch, const uint8_t *text, size_t size, int channel, int widest, Vector *values) {
    if (channel == BLIND) {
        values->failed |= !winnow_blind(scratch, text, size, collect, values);
        return 0;
    }
    Outlet outlet = {collect, channel == WORDS ? values : NULL, channel == WORDS ? NULL : values};
    return winnow(scratch, text, size, outlet, widest);
}

static PyObject *fingerprint(PyObject *module, PyObject *arguments) {
    Py_buffer text;
    int widest = WITH_AVX512, channel = WORDS;
    if (!PyArg_ParseTuple(arguments, "y*|ii", &text, &widest, &channel)) return NULL;
    Vector values = {0};
    size_t words = 0;
    Py_BEGIN_ALLOW_THREADS
    Scratch *scratch = malloc(sizeof *scratch);
    if (scratch) words = gather(scratch, text.buf, (size_t)text.len, channel, widest, &values);
    else values.failed = 1;
    free(scratch);
    Py_END_ALLOW_THREADS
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

static size_t mask_for(size_t least, size_t size) {
    while (size < least) size *= 2;
    return size - 1;
}

/* Keeps the first of each value from `first` on. */
static void drop_repeats(Vector *values, size_t first) {
    if (values->count - first < 2) return;
    size_t mask = mask_for(2 * (values->count - first), 16), kept = first;
    size_t *slots = calloc(mask + 1, sizeof *slots); /* 1 + an index into `values`, or 0 */
    values->failed |= !slots;
    for (size_t i = first; slots && i < values->count; i++) {
        uint64_t value = values->items[i];
        size_t slot = value >> 8 & mask;
        while (slots[slot] && values->items[slots[slot] - 1] != value) slot = (slot + 1) & mask;
        if (!slots[slot]) values->items[kept] = value, slots[slot] = ++kept;
    }
    values->count = kept;
    free(slots);
}

static PyObject *fingerprint_batch(PyObject *module, PyObject *arguments) {
    Py_buffer data, bounds;
    int channel;
    if (!PyArg_ParseTuple(arguments, "y*y*i", &data, &bounds, &channel)) return NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = count_documents(&data, &bounds);
    Vector values = {0}, starts = {0};
    Py_BEGIN_ALLOW_THREADS
    Scratch *scratch = malloc(sizeof *scratch);
    values.failed = !scratch;
    for (Py_ssize_t i = 0; i <= count && !values.failed; i++) {
        uint64_t first = values.count;
        append(&starts, &first, 1);
        if (i == count) break;
        const uint8_t *text = (const uint8_t *)data.buf + offsets[i];
        gather(scratch, text, (size_t)(offsets[i + 1] - offsets[i]), channel, WITH_AVX512, &values);
        drop_repeats(&values, (size_t)first);
    }
    free(scratch);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&bounds);
    return count < 0 ? NULL : Py_BuildValue("NN", take_bytes(&values), take_bytes(&starts));
}

static PyObject *locate(PyObject *module, PyObject *arguments) {
    Py_buffer text;
    if (!PyArg_ParseTuple(arguments, "y*", &text)) return NULL;
    Vector found = {.failed = 1};
    Py_BEGIN_ALLOW_THREADS
    Scratch *scratch = malloc(sizeof *scratch);
    if (scratch) found = locate_text(scratch, text.buf, (size_t)text.len);
    free(scratch);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&text);
    return take_bytes(&found);
}

static void *zeros(size_t count, size_t size, int *failed) {
    void *memory = calloc(count + 1, size);
    *failed |= !memory;
    return memory;
}

static void *take_copy(Py_buffer *buffer, int *failed) {
    void *copy = zeros((size_t)buffer->len, 1, failed);
    if (copy && buffer->len) memcpy(copy, buffer->buf, (size_t)buffer->len);
    PyBuffer_Release(buffer);
    return copy;
}

static void free_table(Table *table) {
    free(table->values), free(table->filter), free(table->slots), free(table->group_of);
    free(table->group_starts), free(table->members), free(table->needed), free(table);
}

static void drop_table(PyObject *capsule) { free_table(PyCapsule_GetPointer(capsule, "table")); }

static int is_consistent(const Table *table, size_t member_count) {
    int sound = table->group_starts[table->group_count] == member_count;
    for (size_t i = 0; i < table->value_count; i++) sound &= table->group_of[i] < table->group_count;
    for (size_t i = 0; i < table->group_count; i++) sound &= table->group_starts[i] < table->group_starts[i + 1];
    for (size_t i = 0; i < member_count; i++) sound &= table->members[i] < table->target_count;
    return sound;
}

static PyObject *new_table(PyObject *module, PyObject *arguments) {
    Py_buffer values, group_of, starts, members, needed;
    Table *table = calloc(1, sizeof *table);
    if (!table) return PyErr_NoMemory();
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*", &values, &group_of, &starts, &members, &needed)) {
        free(table);
        return NULL;
    }
    int failed = 0, shaped = group_of.len * 2 == values.len && starts.len >= 4;
    size_t member_count = (size_t)members.len / 4;
    table->value_count = (size_t)values.len / 8;
    table->group_count = (size_t)starts.len / 4 - 1;
    table->target_count = (size_t)needed.len / 4;
    table->filter_mask = mask_for(table->value_count / 4, 4096);
    table->slot_mask = mask_for(table->value_count * 2, 1024);
    table->values = take_copy(&values, &failed);
    table->group_of = take_copy(&group_of, &failed);
    table->group_starts = take_copy(&starts, &failed);
    table->members = take_copy(&members, &failed);
    table->needed = take_copy(&needed, &failed);
    table->filter = zeros(table->filter_mask, 8, &failed);
    table->slots = zeros(table->slot_mask, 4, &failed);
    PyObject *capsule = NULL;
    if (failed) PyErr_NoMemory();
    else if (!shaped || !is_consistent(table, member_count)) PyErr_SetString(PyExc_ValueError, "unsound postings");
    else capsule = PyCapsule_New(table, "table", drop_table);
    if (capsule) index_values(table);
    else free_table(table);
    return capsule;
}

static void free_scorer(Scorer *scorer) {
    for (size_t i = 0; i < MEMO_SLOTS; i++) free(scorer->memos[i].hits.items);
    free(scorer->is_hit), free(scorer->hits), free(scorer->groups), free(scorer->targets);
    free(scorer->group_hits), free(scorer->target_hits), free(scorer->best), free(scorer->documents), free(scorer);
}

static void drop_scorer(PyObject *capsule) {
    free_scorer(PyCapsule_GetPointer(capsule, "scorer"));
    Py_DecRef(PyCapsule_GetContext(capsule));
}

static PyObject *new_scorer(PyObject *module, PyObject *arguments) {
    PyObject *owner;
    unsigned char keep;
    if (!PyArg_ParseTuple(arguments, "Ob", &owner, &keep)) return NULL;
    const Table *table = PyCapsule_GetPointer(owner, "table");
    if (!table) return NULL;
    if (!keep) return PyErr_Format(PyExc_ValueError, "keep must be 1 or more");
    Scorer *scorer = calloc(1, sizeof *scorer);
    if (!scorer) return PyErr_NoMemory();
    int failed = 0;
    scorer->table = table, scorer->keep = keep;
    scorer->is_hit = zeros(table->value_count, 1, &failed);
    scorer->hits = zeros(table->value_count, 4, &failed);
    scorer->groups = zeros(table->group_count, 4, &failed);
    scorer->group_hits = zeros(table->group_count, 4, &failed);
    scorer->targets = zeros(table->target_count, 4, &failed);
    scorer->target_hits = zeros(table->target_count, 4, &failed);
    scorer->best = zeros(table->target_count * keep, 4, &failed);
    scorer->documents = zeros(table->target_count, 8, &failed);
    PyObject *capsule = failed ? PyErr_NoMemory() : PyCapsule_New(scorer, "scorer", drop_scorer);
    if (capsule) PyCapsule_SetContext(capsule, Py_NewRef(owner));
    else free_scorer(scorer);
    return capsule;
}

/* Scores one document on every channel, and returns its number of words. */
static size_t score_text(Scorer *scorer, Scorer *small, int blind, const uint8_t *text, size_t size, uint64_t document) {
    Outlet outlet = {probe, scorer, small->table->value_count ? small : NULL};
    size_t words = winnow(&scorer->scratch, text, size, outlet, WITH_AVX512);
    if (blind) scorer->ranked.failed |= !winnow_blind(&scorer->scratch, text, size, probe, scorer);
    if (scorer->hit_count) score_document(scorer, document);
    if (small->hit_count) score_document(small, document);
    return words;
}

static PyObject *score(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *small_capsule, *result = NULL;
    Py_buffer data, bounds;
    int blind;
    if (!PyArg_ParseTuple(arguments, "OOpy*y*", &capsule, &small_capsule, &blind, &data, &bounds)) return NULL;
    Scorer *scorer = PyCapsule_GetPointer(capsule, "scorer");
    Scorer *small = scorer ? PyCapsule_GetPointer(small_capsule, "scorer") : NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = small ? count_documents(&data, &bounds) : -1;
    if (count >= 0) {
        size_t most_words = 0;
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            const uint8_t *text = (const uint8_t *)data.buf + offsets[i];
            size_t words = score_text(scorer, small, blind, text, (size_t)(offsets[i + 1] - offsets[i]), (uint64_t)i);
            if (words > most_words) most_words = words;
        }
        Py_END_ALLOW_THREADS
        result = Py_BuildValue("NNn", take_bytes(&scorer->ranked), take_bytes(&small->ranked), (Py_ssize_t)most_words);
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

static PyMethodDef functions[] = {
    {"fingerprint", fingerprint, METH_VARARGS, NULL},
    {"fingerprint_batch", fingerprint_batch, METH_VARARGS, NULL},
    {"locate", locate, METH_VARARGS, NULL},
    {"new_table", new_table, METH_VARARGS, NULL},
    {"new_scorer", new_scorer, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {"document_counts", document_counts, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) {
    prepare_blind();
    return PyModuleDef_Init(&definition);
}
