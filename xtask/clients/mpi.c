/* Any MPI library, started by its own launcher, with three tests that only MPI has. */
#include "bench.h"

#include <mpi.h>

enum { TAG_LEFT = 200, TAG_RIGHT };

static MPI_Request requests[MAX_RANKS * (MAX_WINDOW + 1)];
static int posted;

void start_ranks(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || ranks > MAX_RANKS) quit(EXIT_FAILURE, "needs 2 to %d ranks", MAX_RANKS);
}

static MPI_Win window = MPI_WIN_NULL;

void finish_ranks(void) {
    if (window != MPI_WIN_NULL) MPI_Win_unlock_all(window), MPI_Win_free(&window);
    MPI_Finalize();
}

const char *fabric_version(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = 0;
    /* MPICH writes "MPICH Version:", padding, and then the number. */
    char *label = strstr(text, "Version:");
    if (label) {
        char *number = label + strcspn(label, "0123456789");
        memmove(label, number, strlen(number) + 1);
    }
    return text;
}

void post_send(int peer, const void *bytes, size_t size, uint64_t tag) {
    MPI_Isend(bytes, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[posted++]);
}

void post_receive(int peer, void *bytes, size_t size, uint64_t tag) {
    MPI_Irecv(bytes, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[posted++]);
}

void wait_all(void) {
    /* GCC takes MPICH's MPI_STATUSES_IGNORE for an array of no elements. */
    static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
    if (posted) MPI_Waitall(posted, requests, no_statuses);
    else wait_writes();
    posted = 0;
}

/* The program's own memory, as most programs have it. */
char *share_region(size_t size) {
    char *region = aligned_alloc(4096, (size + 4095) & -4096ul);
    if (!region) quit(EXIT_FAILURE, "no memory for the window");
    MPI_Win_create(region, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    return region;
}

void post_write(const void *bytes, size_t size) { MPI_Put(bytes, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window); }

void wait_writes(void) {
    if (window != MPI_WIN_NULL) MPI_Win_flush(1, window);
}

void post_fetch_add(const uint64_t *addend, uint64_t *previous) {
    MPI_Fetch_and_op(addend, previous, MPI_UINT64_T, 1, 0, MPI_SUM, window);
}

/* A block of --size bytes for each rank, in each direction. */
static char *given, *taken;

static void open_blocks(void) {
    given = malloc(ranks * options.size);
    taken = malloc(ranks * options.size);
    if (!given || !taken) quit(EXIT_FAILURE, "no memory for the blocks");
    for (int block = 0; block < ranks; block++)
        fill_pattern(given + block * options.size, options.size);
}

static void clear_blocks(void) {
    double start = now();
    memset(taken, 0, ranks * options.size);
    untimed += now() - start;
}

static void check_blocks(int count) {
    double start = now();
    while (count--) check_pattern(taken + count * options.size, options.size);
    untimed += now() - start;
}

static void allreduce(uint64_t steps) {
    double *terms = (double *)given, *sums = (double *)taken;
    size_t count = options.size / sizeof *terms;
    clear_blocks();
    for (size_t index = 0; index < count; index++) terms[index] = index + 1;
    while (steps--) MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (size_t index = 0; index < count; index++)
        if (sums[index] != terms[index] * ranks) quit(EXIT_FAILURE, "sum %zu is wrong", index);
}

static void alltoall(uint64_t steps) {
    clear_blocks();
    while (steps--)
        MPI_Alltoall(given, options.size, MPI_BYTE, taken, options.size, MPI_BYTE, MPI_COMM_WORLD);
    check_blocks(ranks);
}

/* The ranks form a ring, and each swaps an edge with both neighbours. */
static void halo(uint64_t steps) {
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    size_t size = options.size;
    clear_blocks();
    while (steps--) {
        post_receive(left, taken, size, TAG_RIGHT);
        post_receive(right, taken + size, size, TAG_LEFT);
        post_send(left, given, size, TAG_LEFT);
        post_send(right, given + size, size, TAG_RIGHT);
        wait_all();
    }
    check_blocks(2);
}

const struct test fabric_tests[] = {
    {"allreduce", 0, open_blocks, allreduce, 1},
    {"alltoall", 0, open_blocks, alltoall, 1},
    {"halo", 0, open_blocks, halo, 1},
    {0},
};
