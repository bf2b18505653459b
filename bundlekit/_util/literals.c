/* Finds many literals in one pass over the data. _literals.pyi describes the function. */

#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { HEAD = 3, MOST = 255, SLOT_BITS = 15 };

/* `next` is 1 + the literal before it in the same slot. */
typedef struct { char *text; Py_ssize_t size, place; uint8_t next; } Literal;

/* By the first three of four bytes. Python ends every `bytes` with a NUL, so there is always a fourth. */
static inline uint32_t slot_of(const void *at) {
    uint32_t head, mask;
    memcpy(&head, at, 4), memcpy(&mask, "\xFF\xFF\xFF", 4);
    return (head & mask) * 0x9E3779B1u >> (32 - SLOT_BITS);
}

/* A literal leaves its slot once it is found, so that data full of it is no slower. */
static void try_slot(uint8_t *link, Literal *literals, const uint8_t *data, Py_ssize_t size, Py_ssize_t place) {
    while (*link) {
        Literal *literal = literals + *link - 1;
        if (literal->size <= size - place && !memcmp(data + place, literal->text, (size_t)literal->size))
            literal->place = place, *link = literal->next;
        else link = &literal->next;
    }
}

static void search(Literal *literals, Py_ssize_t count, const uint8_t *data, Py_ssize_t size) {
    uint8_t slots[1 << SLOT_BITS] = {0};
    for (Py_ssize_t i = 0; i < count; i++) {
        uint8_t *slot = slots + slot_of(literals[i].text);
        literals[i].next = *slot, *slot = (uint8_t)(i + 1);
    }
    for (Py_ssize_t place = 0; place + HEAD <= size; place++) {
#define SLOT(ahead) slots[slot_of(data + place + (ahead))]
        while (place + 4 + HEAD <= size && !(SLOT(0) | SLOT(1) | SLOT(2) | SLOT(3))) place += 4;
        try_slot(&SLOT(0), literals, data, size, place);
    }
}

static PyObject *first_places(PyObject *module, PyObject *arguments) {
    PyObject *data, *given;
    if (!PyArg_ParseTuple(arguments, "SO!", &data, &PyTuple_Type, &given)) return NULL;
    Literal literals[MOST];
    Py_ssize_t count = PyTuple_Size(given);
    if (count > MOST) return PyErr_Format(PyExc_ValueError, "more than %d literals", MOST);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(given, i), &literals[i].text, &literals[i].size)) return NULL;
        if (literals[i].size < HEAD) return PyErr_Format(PyExc_ValueError, "a literal of under %d bytes", HEAD);
        literals[i].place = -1;
    }
    search(literals, count, (uint8_t *)PyBytes_AsString(data), PyBytes_Size(data));
    PyObject *found = PyDict_New();
    for (Py_ssize_t i = 0; found && i < count; i++) {
        if (literals[i].place < 0) continue;
        PyObject *place = PyLong_FromSsize_t(literals[i].place);
        if (!place || PyDict_SetItem(found, PyTuple_GetItem(given, i), place)) Py_CLEAR(found);
        Py_XDECREF(place);
    }
    return found;
}

static PyMethodDef functions[] = {{"first_places", first_places, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_literals", .m_methods = functions};

PyMODINIT_FUNC PyInit__literals(void) { return PyModuleDef_Init(&definition); }
