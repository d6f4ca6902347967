/* Ranks as forked processes, which meet on a shared page. If one fails, all end. */
#include "bench.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    _Alignas(128) char line[128];
    atomic_uint arrivals;
    _Alignas(16) char cards[MAX_RANKS][MAX_CARD];
} *board;

static volatile sig_atomic_t finished;

static void reap(int signal) {
    (void)signal;
    for (int status; waitpid(-1, &status, WNOHANG) > 0; finished++) {
        if (status == 0) continue;
        fabric_close();
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
    }
}

static void barrier(bool progress) {
    static unsigned due;
    due += ranks;
    board->arrivals++;
    while (board->arrivals < due) {
        if (progress) poll_fabric();
        sched_yield();
    }
}

void start_ranks(void) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) quit(EXIT_FAILURE, "mmap: %m");
    pid_t leader = getpid();
    for (int next = 1; next < ranks && rank == 0; next++) {
        pid_t child = fork();
        if (child < 0) quit(EXIT_FAILURE, "fork: %m");
        if (child == 0) rank = next;
    }
    if (rank == 0) {
        signal(SIGCHLD, reap);
    } else {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() != leader) _exit(EXIT_FAILURE);
    }
    barrier(false);
}

void finish_ranks(void) {
    barrier(true);
    barrier(false);
    fabric_close();
    while (rank == 0 && finished < ranks - 1) usleep(1000);
}

void show_card(const void *bytes, size_t size) {
    if (size > MAX_CARD) quit(EXIT_FAILURE, "an address of %zu bytes is too long", size);
    barrier(false);
    if (size) memcpy(board->cards[rank], bytes, size);
    barrier(false);
}

const void *card_of(int peer) { return board->cards[peer]; }

void *shared_line(void) { return board->line; }
