/* Writing a tar header, and recognising the commonest member: a regular file, spelt the usual way. tar_reader.py
 * judges all the rest. */
#define TAR_BLOCK 512

typedef struct {
    Span name, content;
    int executable;
    Py_ssize_t length; /* of the whole member, with its headers and padding */
} TarFile;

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

static Py_ssize_t padded(Py_ssize_t size) { return size + (-size & (TAR_BLOCK - 1)); }

/* The size of the content after `header`, if the header is sound and of this type, and all is there; else -1. */
static Py_ssize_t content_size(const uint8_t *header, Py_ssize_t room, char type) {
    if (room < TAR_BLOCK || header[156] != type || header[345] || header[155] != ' ') return -1;
    if (memcmp(header + 257, "ustar\0" "00", 8) && memcmp(header + 257, "ustar  ", 8)) return -1;
    int64_t sum = 8 * ' ', size = octal(header + 124, 11);
    for (int i = 0; i < TAR_BLOCK; i++) sum += header[i];
    for (int i = 148; i < 156; i++) sum -= header[i];
    if (sum != octal(header + 148, 6) || octal(header + 100, 7) < 0) return -1;
    if (octal(header + 108, 7) < 0 || octal(header + 116, 7) < 0 || octal(header + 136, 11) < 0) return -1;
    if ((header[329] && octal(header + 329, 7) < 0) || (header[337] && octal(header + 337, 7) < 0)) return -1;
    if (size < 0 || size > room || padded(size) > room - TAR_BLOCK) return -1;
    return all_zeros(header + TAR_BLOCK + size, padded(size) - size) ? size : -1;
}

/* Whether a name needs no tidying: no component is empty, or ends in a dot. */
static int is_plain_name(Span name) {
    for (Py_ssize_t i = 0; i < name.size; i++) {
        char next = i + 1 < name.size ? name.data[i + 1] : '/';
        if (!name.data[i] || ((name.data[i] == '/' || name.data[i] == '.') && next == '/')) return 0;
    }
    return name.size > 0;
}

/* The path, if `records` is nothing but one pax record that gives it. */
static int only_path_record(char *records, Py_ssize_t size, Span *path) {
    char start[32];
    int start_size = snprintf(start, sizeof start, "%zd path=", size);
    if (size > 4096 || size < start_size + 2 || memcmp(records, start, start_size) || records[size - 1] != '\n') return 0;
    *path = (Span){records + start_size, size - start_size - 1};
    return 1;
}

static void put_octal(char *field, int digits, uint64_t value) {
    for (int i = digits; i--; value >>= 3) field[i] = (char)('0' + (value & 7));
}

/* The header that writer.py describes. Long names are cut, and the size must fit its field. */
static void fill_header(char *header, Span name, int mode, int64_t size, char type, Span link) {
    memset(header, 0, TAR_BLOCK);
    memcpy(header, name.data, (size_t)Py_MIN(name.size, 100));
    put_octal(header + 100, 7, (uint64_t)mode);
    put_octal(header + 108, 7, 0);
    put_octal(header + 116, 7, 0);
    put_octal(header + 124, 11, (uint64_t)size);
    put_octal(header + 136, 11, 0);
    header[156] = type;
    memcpy(header + 157, link.data, (size_t)Py_MIN(link.size, 100));
    memcpy(header + 257, "ustar\0" "00", 8);
    uint32_t sum = 8 * ' ';
    for (int i = 0; i < TAR_BLOCK; i++) sum += (uint8_t)header[i];
    put_octal(header + 148, 6, sum);
    header[155] = ' ';
}

static int plain_tar_file(char *start, Py_ssize_t room, TarFile *file) {
    char *header = start;
    Py_ssize_t size = content_size((uint8_t *)header, room, 'x');
    if (size >= 0) {
        if (!only_path_record(header + TAR_BLOCK, size, &file->name)) return 0;
        header += TAR_BLOCK + padded(size);
    }
    if ((size = content_size((uint8_t *)header, room - (header - start), '0')) < 0) return 0;
    if (header == start) file->name = (Span){header, (Py_ssize_t)strnlen(header, 100)};
    file->content = (Span){header + TAR_BLOCK, size};
    file->executable = (octal((uint8_t *)header + 100, 7) & 0100) != 0;
    file->length = header - start + TAR_BLOCK + padded(size);
    return is_plain_name(file->name);
}
