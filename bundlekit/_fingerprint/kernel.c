/* The Python face of the kernel. _kernel.pyi describes each function. */

#include <Python.h>

#include "locate.h"

static PyObject *take_bytes(Vector *vector) {
    PyObject *result = vector->failed
        ? PyErr_NoMemory()
        : PyBytes_FromStringAndSize((char *)vector->items, (Py_ssize_t)(vector->count * sizeof *vector->items));
    free(vector->items);
    *vector = (Vector){0};
    return result;
}

static void collect(void *context, uint64_t *values, size_t count) { append(context, values, count); }

static PyObject *fingerprint(PyObject *module, PyObject *arguments) {
    Py_buffer text;
    int widest = WITH_AVX512;
    if (!PyArg_ParseTuple(arguments, "y*|i", &text, &widest)) return NULL;
    Vector values = {0};
    size_t words = 0;
    Py_BEGIN_ALLOW_THREADS
    Scratch *scratch = malloc(sizeof *scratch);
    if (scratch) words = winnow(scratch, text.buf, (size_t)text.len, collect, &values, widest);
    else values.failed = 1;
    free(scratch);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&text);
    return Py_BuildValue("Nn", take_bytes(&values), (Py_ssize_t)words);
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

static size_t mask_for(size_t least) {
    size_t size = 1024;
    while (size < least) size *= 2;
    return size - 1;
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
    table->filter_mask = mask_for(table->value_count / 4);
    table->slot_mask = mask_for(table->value_count * 2);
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

static PyObject *score(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *result = NULL;
    Py_buffer data, bounds;
    if (!PyArg_ParseTuple(arguments, "Oy*y*", &capsule, &data, &bounds)) return NULL;
    Scorer *scorer = PyCapsule_GetPointer(capsule, "scorer");
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = bounds.len / 8 - 1;
    int sound = count >= 0 && offsets[0] >= 0 && offsets[count] <= data.len;
    for (Py_ssize_t i = 0; i < count; i++) sound &= offsets[i] <= offsets[i + 1];
    if (scorer && !sound) PyErr_SetString(PyExc_ValueError, "offsets outside the data");
    if (scorer && sound) {
        size_t most_words = 0;
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            const uint8_t *text = (const uint8_t *)data.buf + offsets[i];
            size_t size = (size_t)(offsets[i + 1] - offsets[i]);
            size_t words = winnow(&scorer->scratch, text, size, probe, scorer, WITH_AVX512);
            if (words > most_words) most_words = words;
            if (scorer->hit_count) score_document(scorer, (uint64_t)i);
        }
        Py_END_ALLOW_THREADS
        result = Py_BuildValue("Nn", take_bytes(&scorer->ranked), (Py_ssize_t)most_words);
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
    {"locate", locate, METH_VARARGS, NULL},
    {"new_table", new_table, METH_VARARGS, NULL},
    {"new_scorer", new_scorer, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {"document_counts", document_counts, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
