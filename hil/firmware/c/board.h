/* QEMU's RISC-V virt board. */

#include <selvedge.h>

#define TEXT_OF(number) #number
#define LINE_OF(number) TEXT_OF(number)
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__ ":" LINE_OF(__LINE__) ": not so: " #condition))

void print(const char *line);
_Noreturn void fail(const char *why);

/* Nanoseconds since the reset. */
uint64_t board_now(void);
void board_random(uint8_t *bytes, size_t len);
/* The job key that the tests' hosts have too. */
const char *board_key(void);
/* Maps the memory that the host shares, and stores its length. */
void *board_window(size_t *len);

void paint_stack(void);
/* Prints how deep the stack has been since it was painted, and paints it again. */
void report_stack(const char *name);
