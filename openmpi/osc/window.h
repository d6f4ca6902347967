/* The one-sided component. A window is a region on each rank, and a second one for its locks. */
#ifndef SELVEDGE_OMPI_WINDOW_H
#define SELVEDGE_OMPI_WINDOW_H

#include "../request.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

/* Regions that one rank can attach to a dynamic window. */
enum { MOST_ATTACHED = 4096 };

struct attached {
    uint64_t base, len, key, region;
};

/* What other ranks reach, by offset, beside the window's own memory. */
struct state {
    /* Exclusive holders in the upper half, and shared ones in the lower. */
    uint64_t lock;
    /* On rank 0: holders of any exclusive lock in the upper half, and of all locks in the lower. */
    uint64_t lock_of_all;
    /* Held for an accumulate that is no atomic of the library's, and for `attached`. */
    uint64_t guard;
    uint64_t version, count;
    struct attached attached[];
};

/* What every rank tells the others of its part. */
struct part {
    uint64_t base, size, unit, key, state_key;
};

/* What this rank keeps of another. */
struct target {
    volatile int32_t pending;
    /* The kind of lock that it holds there, or zero; and whether that was only asserted. */
    int lock;
    bool is_unchecked;
    /* A copy of the head and the entries of its state, for a dynamic window. */
    struct state *known;
};

struct window {
    ompi_osc_base_module_t super;
    /* A copy, for the window's own messages. */
    ompi_communicator_t *comm;
    struct part *parts;
    struct target *targets;
    struct state *state;
    uint64_t region, state_region;
    void *allocated;
    bool is_dynamic;
    opal_mutex_t known_lock;

    volatile int32_t pending;
    /* The first failure since the last flush. */
    volatile int error;
    bool holds_all, is_all_unchecked;
    /* The targets since `MPI_Win_start`, and how many origins since `MPI_Win_post` have yet to complete. */
    int *started, started_count, awaited;
    bool is_exposed;
};

struct ranges {
    SelvedgeRange *all;
    size_t count;
};

#define WINDOW_OF(win) ((struct window *)(win)->w_osc_module)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int outcome_ = (call);                                                                     \
        if (OPAL_UNLIKELY(outcome_ != OMPI_SUCCESS)) return outcome_;                              \
    } while (0)

/* sync.c */
void offer_sync(ompi_osc_base_module_t *module);
int flush_all(ompi_win_t *win);
/* Posts `work` to a rank, and waits. `fetched` may be null. */
int perform(struct window *window, int rank, SelvedgeWork *work, uint64_t *fetched);
int take_guard(struct window *window, int rank);
int drop_guard(struct window *window, int rank);

/* dynamic.c */
void offer_dynamic(ompi_osc_base_module_t *module);
/* Gives ranges of a dynamic window their keys, and cuts them where one region meets the next. */
int find_keys(struct window *window, int rank, struct ranges *ranges);

/* access.c */
void offer_accesses(ompi_osc_base_module_t *module);

#endif
