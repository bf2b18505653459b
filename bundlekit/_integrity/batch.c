/* Many small files in one call: listing and reading them, cutting them out of a tar, hashing and searching them.
 *
 * Python has the plain equivalents, which take over where this module is absent and against which it is tested.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    char *data;
    Py_ssize_t size;
} Span;

#include "literals.h"
#include "plain_tar.h"
#include "prefetch.h"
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

static const char *kind_of(mode_t mode) {
    if (S_ISREG(mode)) return mode & S_IXUSR ? "x" : "f";
    return S_ISDIR(mode) ? "d" : S_ISLNK(mode) ? "l" : "special";
}

/* The next child but `.` and `..`, and its status. 0 at the end, and -1 on any error. */
static int next_child(DIR *folder, struct dirent **child, struct stat *status) {
    do {
        errno = 0;
        if (!(*child = readdir(folder))) return errno ? -1 : 0;
    } while (!strcmp((*child)->d_name, ".") || !strcmp((*child)->d_name, ".."));
    return fstatat(dirfd(folder), (*child)->d_name, status, AT_SYMLINK_NOFOLLOW) ? -1 : 1;
}

typedef struct {
    char name[256];
    mode_t mode;
    long long size;
} Child;

#define CHILDREN_AT_ONCE 64

/* Fills `children`, and returns their count: short of the most only at the end, and -1 on any error. */
static int next_children(DIR *folder, Child *children) {
    struct dirent *child;
    struct stat status;
    for (int count = 0; count < CHILDREN_AT_ONCE; count++) {
        int found = next_child(folder, &child, &status);
        if (found <= 0) return found ? -1 : count;
        if (strlen(child->d_name) >= sizeof children->name) return -1;
        strcpy(children[count].name, child->d_name);
        children[count].mode = status.st_mode;
        children[count].size = S_ISDIR(status.st_mode) ? 0 : status.st_size;
    }
    return CHILDREN_AT_ONCE;
}

static int append_child(PyObject *members, PyObject *member_type, PyObject *prefix, const Child *child) {
    PyObject *name = PyUnicode_DecodeFSDefault(child->name);
    PyObject *path = name ? PyUnicode_Concat(prefix, name) : NULL;
    PyObject *member = path ? PyObject_CallFunction(member_type, "sOL", kind_of(child->mode), path, child->size) : NULL;
    int appended = member && PyList_Append(members, member) == 0;
    Py_XDECREF(name);
    Py_XDECREF(path);
    Py_XDECREF(member);
    return appended;
}

static PyObject *list_folder(PyObject *module, PyObject *args) {
    const char *location;
    PyObject *prefix, *member_type;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "yUnO", &location, &prefix, &most, &member_type)) return NULL;
    PyObject *members = PyList_New(0);
    Child children[CHILDREN_AT_ONCE];
    DIR *folder = NULL;
    int count = CHILDREN_AT_ONCE;
    while (members && count == CHILDREN_AT_ONCE && PyList_Size(members) <= most) {
        Py_BEGIN_ALLOW_THREADS
        if (!folder) folder = opendir(location);
        count = folder ? next_children(folder, children) : -1;
        Py_END_ALLOW_THREADS
        for (int i = 0; members && i < count; i++) {
            if (!append_child(members, member_type, prefix, &children[i])) Py_CLEAR(members);
        }
    }
    if (folder) closedir(folder);
    if (!members || (count >= 0 && PyList_Size(members) <= most)) return members;
    Py_DECREF(members);
    Py_RETURN_NONE;
}

static PyObject *prefetch(PyObject *module, PyObject *args) {
    PyObject *paths;
    Py_ssize_t most, visited = 0;
    if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &paths, &most)) return NULL;
    Py_ssize_t count = PyTuple_Size(paths);
    Span *names = spans_of(paths);
    if (!names) return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) visited += prefetch_folder(AT_FDCWD, names[i].data, most, 0);
    Py_END_ALLOW_THREADS
    PyMem_Free(names);
    return PyLong_FromSsize_t(visited);
}

static PyObject *literal_offsets(PyObject *module, PyObject *args) {
    Span data;
    PyObject *tuple;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "y#O!n", &data.data, &data.size, &PyTuple_Type, &tuple, &most)) return NULL;
    Span *texts = spans_of(tuple);
    if (!texts) return NULL;
    Literals literals;
    PyObject *offsets = index_literals(&literals, texts, PyTuple_Size(tuple))
                            ? PyList_New(0)
                            : PyErr_Format(PyExc_ValueError, "too many literals, or too short a one");
    for (Py_ssize_t at = 0; offsets && PyList_Size(offsets) < most; at++) {
        if ((at = next_literal(&literals, data, at)) == data.size) break;
        PyObject *offset = PyLong_FromSsize_t(at);
        if (!offset || PyList_Append(offsets, offset) < 0) Py_CLEAR(offsets);
        Py_XDECREF(offset);
    }
    PyMem_Free(texts);
    return offsets;
}

static PyObject *tar_header(PyObject *module, PyObject *args) {
    Span name, link;
    int mode;
    long long size;
    char type, header[TAR_BLOCK];
    if (!PyArg_ParseTuple(args, "y#iLcy#", &name.data, &name.size, &mode, &size, &type, &link.data, &link.size)) {
        return NULL;
    }
    fill_header(header, name, mode, size, type, link);
    return PyBytes_FromStringAndSize(header, TAR_BLOCK);
}

static PyObject *sifted(PyObject *module, PyObject *args) {
    Span values, sieve;
    if (!PyArg_ParseTuple(args, "y#y#", &values.data, &values.size, &sieve.data, &sieve.size)) return NULL;
    if (sieve.size != 1 << 16) return PyErr_Format(PyExc_ValueError, "the sieve must have 65,536 bytes");
    PyObject *kept = PyList_New(0);
    for (Py_ssize_t at = 0; kept && at + 8 <= values.size; at += 8) {
        uint64_t value;
        memcpy(&value, values.data + at, 8);
        if (!sieve.data[value >> 16 & 0xffff]) continue;
        PyObject *number = PyLong_FromUnsignedLongLong(value);
        if (!number || PyList_Append(kept, number) < 0) Py_CLEAR(kept);
        Py_XDECREF(number);
    }
    return kept;
}

static PyMethodDef METHODS[] = {
    {"tar_header", tar_header, METH_VARARGS, NULL},
    {"sifted", sifted, METH_VARARGS, NULL},
    {"list_folder", list_folder, METH_VARARGS, NULL},
    {"prefetch", prefetch, METH_VARARGS, NULL},
    {"literal_offsets", literal_offsets, METH_VARARGS, NULL},
    {"plain_tar_files", plain_tar_files, METH_VARARGS, NULL},
    {"supports", supports, METH_VARARGS, NULL},
    {"sha256_each", sha256_each, METH_VARARGS, NULL},
    {"read_each", read_each, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_batch", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__batch(void) { return PyModuleDef_Init(&MODULE); }
