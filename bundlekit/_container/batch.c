/* Many small files in one call: reading them, cutting them out of a tar, and hashing them.
 *
 * Python has the plain equivalents, which take over where this module is absent and against which it is tested.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    char *data;
    Py_ssize_t size;
} Span;

#include "sha256_lanes.h"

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
