/* Bringing small folders into the system's cache. It is only a hint, so every error is passed over. */

#define PREFETCH_BYTES (64 << 10)
#define PREFETCH_DEPTH 16

static void prefetch_file(int folder, const char *name) {
    int descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return;
#ifdef POSIX_FADV_WILLNEED
    posix_fadvise(descriptor, 0, PREFETCH_BYTES, POSIX_FADV_WILLNEED);
#endif
    close(descriptor);
}

/* Lists the folder, and visits up to `most` entries below it. Returns how many it visited. */
static Py_ssize_t prefetch_folder(int parent, const char *name, Py_ssize_t most, int depth) {
    int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) return 0;
    DIR *folder = fdopendir(descriptor);
    if (!folder) {
        close(descriptor);
        return 0;
    }
    Py_ssize_t visited = 0;
    for (struct dirent *child; (child = readdir(folder)) && visited < most;) {
        if (!strcmp(child->d_name, ".") || !strcmp(child->d_name, "..")) continue;
        visited++;
        if (child->d_type == DT_REG) {
            prefetch_file(descriptor, child->d_name);
        } else if ((child->d_type == DT_DIR || child->d_type == DT_UNKNOWN) && depth < PREFETCH_DEPTH) {
            visited += prefetch_folder(descriptor, child->d_name, most - visited, depth + 1);
        }
    }
    closedir(folder);
    return visited;
}
