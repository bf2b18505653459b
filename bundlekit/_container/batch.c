/* Many small files in one call: reading them, cutting them out of a tar, and hashing them.
 *
 * Python has the plain equivalents, which take over where this module is absent and against which it is tested.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    char *data;
    Py_ssize_t size;
} Span;

#include "plain_tar.h"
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

static PyObject *plain_tar_files(PyObject *module, PyObject *args) {
    char *chunk;
    Py_ssize_t chunk_size, offset;
    PyObject *member_type;
    if (!PyArg_ParseTuple(args, "y#nO", &chunk, &chunk_size, &offset, &member_type)) return NULL;
    if (offset < 0 || offset > chunk_size) return PyErr_Format(PyExc_ValueError, "the offset is outside the chunk");
    PyObject *members = PyList_New(0);
    while (members) {
        TarFile file;
        if (!plain_tar_file(chunk + offset, chunk_size - offset, &file)) return Py_BuildValue("Nn", members, offset);
        PyObject *name = PyUnicode_DecodeUTF8(file.name.data, file.name.size, "surrogateescape");
        PyObject *member = PyObject_CallFunction(member_type, "sNny#", file.executable ? "x" : "f", name,
                                                 file.content.size, file.content.data, file.content.size);
        if (!member || PyList_Append(members, member) < 0) Py_CLEAR(members);
        Py_XDECREF(member);
        offset += file.length;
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
