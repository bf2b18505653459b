/* Where any of a few short texts starts, in one pass over the data. */
#define MOST_LITERALS 255
#define LITERAL_HEAD 3
#define SLOT_BITS 14

typedef struct {
    const Span *texts;
    /* Chains of the literals whose first bytes share a slot, numbered from 1. */
    uint8_t first[1 << SLOT_BITS], next[MOST_LITERALS + 1];
} Literals;

static inline uint32_t slot_of(const char *start) {
    uint16_t pair;
    memcpy(&pair, start, 2);
    return (pair | (uint32_t)(uint8_t)start[2] << 16) * 0x9e3779b1u >> (32 - SLOT_BITS);
}

static int index_literals(Literals *literals, const Span *texts, Py_ssize_t count) {
    if (count > MOST_LITERALS) return 0;
    literals->texts = texts;
    memset(literals->first, 0, sizeof literals->first);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (texts[i].size < LITERAL_HEAD) return 0;
        uint8_t *first = &literals->first[slot_of(texts[i].data)];
        literals->next[i + 1] = *first;
        *first = (uint8_t)(i + 1);
    }
    return 1;
}

/* The first offset from `at` on where a literal starts, or the size of the data. */
static Py_ssize_t next_literal(const Literals *literals, Span data, Py_ssize_t at) {
    for (; at + LITERAL_HEAD <= data.size; at++) {
        for (; at + 8 + LITERAL_HEAD <= data.size; at += 8) {
            uint8_t any = 0;
            for (int i = 0; i < 8; i++) any |= literals->first[slot_of(data.data + at + i)];
            if (any) break;
        }
        while (at + LITERAL_HEAD < data.size && !literals->first[slot_of(data.data + at)]) at++;
        for (int number = literals->first[slot_of(data.data + at)]; number; number = literals->next[number]) {
            Span text = literals->texts[number - 1];
            if (text.size <= data.size - at && !memcmp(data.data + at, text.data, (size_t)text.size)) return at;
        }
    }
    return data.size;
}
