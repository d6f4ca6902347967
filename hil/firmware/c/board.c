#include "board.h"

static void put(const char *text) {
    while (*text) *(volatile char *)0x10000000 = *text++;
}

void print(const char *line) {
    put(line);
    put("\n");
}

/* Stops the emulator, through the board's test device. */
_Noreturn void finish(int status) {
    *(volatile uint32_t *)0x100000 = status ? 0x3333 | (uint32_t)status << 16 : 0x5555;
    for (;;) {}
}

void fail(const char *why) {
    print(why);
    put("the last error: ");
    print(selvedge_error());
    finish(1);
}

uint64_t board_now(void) {
    return *(volatile uint64_t *)0x200bff8 * 100;
}

/* The board's clock of the day is enough for a test. Real firmware needs a hardware source. */
void board_random(uint8_t *bytes, size_t len) {
    while (len--) bytes[len] = *(volatile uint32_t *)0x101000 >> 8;
}

const char *board_key(void) {
    return "svk1:0101010101010101010101010101010101010101010101010101010101010101";
}

/* It is BAR 2 of an `ivshmem-plain` device. */
void *board_window(size_t *len) {
    enum { COMMAND = 1, BAR = 6, MEMORY_SPACE = 2, PLACE = 0x40000000 };
    for (uintptr_t slot = 0; slot < 32; slot++) {
        volatile uint32_t *device = (uint32_t *)(0x30000000 + (slot << 15));
        if (*device != 0x11101af4) continue;
        device[BAR] = ~0u;
        *len = -(device[BAR] & ~15u);
        device[BAR] = PLACE, device[BAR + 1] = 0, device[COMMAND] = MEMORY_SPACE;
        return (void *)PLACE;
    }
    fail("the board has no window");
}

void report_stack(const char *name) {
    extern volatile uint64_t stack_bottom[], stack_top[];
    volatile uint64_t *at = stack_bottom;
    while (*at == UINT64_MAX) at++;
    CHECK(at != stack_bottom);
    char digits[8] = {0}, *first = &digits[7];
    for (size_t used = (uintptr_t)stack_top - (uintptr_t)at; used; used /= 10) *--first = '0' + used % 10;
    put("stack: "), put(name), put(": "), print(first);
    paint_stack();
}
