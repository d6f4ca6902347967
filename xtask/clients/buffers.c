/* Payloads, and the check that they arrived. */
#include "bench.h"

enum { PAGE = 4096, LINE = 64, ROTATION_BYTES = 128 << 20, SKEW_OUT = 1, SKEW_IN = 3 };

struct buffers outgoing, incoming;

static char pattern_at(size_t offset) { return 1 + offset % 251; }

void fill_pattern(char *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) bytes[at] = pattern_at(at);
}

void check_pattern(const char *bytes, size_t size) {
    for (size_t at = 0; at < size; at++)
        if (bytes[at] != pattern_at(at)) quit(EXIT_FAILURE, "byte %zu arrived wrong", at);
}

void buffers_open(struct buffers *buffers) {
    size_t size = options.message_size;
    size_t skew = !options.unaligned ? 0 : buffers == &outgoing ? SKEW_OUT : SKEW_IN;
    buffers->stride = (size + skew + LINE - 1) / LINE * LINE;
    buffers->slots = options.rotate ? (ROTATION_BYTES - 1) / buffers->stride + 1 : 1;
    void *memory;
    if (posix_memalign(&memory, PAGE, buffers->stride * buffers->slots))
        quit(EXIT_FAILURE, "no memory for the buffers");
    buffers->first = (char *)memory + skew;
    if (buffers == &incoming) {
        buffers_clear(buffers);
        return;
    }
    fill_pattern(buffers->first, size);
    for (size_t slot = 1; slot < buffers->slots; slot++)
        memcpy(buffers->first + slot * buffers->stride, buffers->first, size);
}

void buffers_clear(struct buffers *buffers) {
    for (size_t slot = 0; slot < buffers->slots; slot++)
        memset(buffers->first + slot * buffers->stride, 0, options.message_size);
    buffers->next = 0;
    buffers->wrapped = false;
}

void buffers_check(const struct buffers *buffers) {
    size_t used = buffers->wrapped ? buffers->slots : buffers->next;
    if (used) check_pattern(buffers->first, options.message_size);
    for (size_t slot = 1; slot < used; slot++)
        if (memcmp(buffers->first + slot * buffers->stride, buffers->first, options.message_size))
            quit(EXIT_FAILURE, "buffer %zu arrived wrong", slot);
}
