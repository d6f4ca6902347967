/* What the components add to the provider's MPI program, on any number of ranks from two. Results
 * are checked against plain loops. With "spawn" it starts more ranks, and with "threads" it uses them. */
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
#define EACH(index, count) for (int index = 0; index < (count); index++)

enum { LONG = 70001, MOST_RANKS = 8 };
static int rank, ranks, left, right;
static int given[2 * MOST_RANKS * LONG], taken[2 * MOST_RANKS * LONG];

static void fail(const char *condition, int line) {
    fprintf(stderr, "rank %d, line %d: %s is false\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static int value(int from, int index) { return (from + 1) * 1009 + index % 977; }

static int sum(int index) { return 1009 * ranks * (ranks + 1) / 2 + ranks * (index % 977); }

static void fill(int *array, int count) { EACH(i, count) array[i] = value(rank, i); }

static int class_of(int error) { return MPI_Error_class(error, &error), error; }

static MPI_Datatype every_other_int(void) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type), MPI_Type_commit(&type);
    return type;
}

/* Odd ranks take with gaps. The first rounds come before the communicator has its group. */
static void collectives(void) {
    MPI_Datatype spaced = every_other_int(), own = rank % 2 ? spaced : MPI_INT;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    EACH(round, 8) {
        int count = (int[]){0, 1, 2000, LONG}[round % 4], step = 1 + rank % 2, root = round % ranks;
        fill(given, ranks * count);
        MPI_Allreduce(given, taken, count, MPI_INT, MPI_SUM, comm);
        EACH(i, count) CHECK(taken[i] == sum(i));
        MPI_Reduce(rank == root ? MPI_IN_PLACE : given, taken, count, MPI_INT, MPI_MIN, root, comm);
        EACH(i, rank == root ? count : 0) CHECK(taken[i] == value(root == 0, i));
        EACH(i, count) taken[step * i] = value(rank, i);
        MPI_Bcast(taken, count, own, root, comm);
        EACH(i, count) CHECK(taken[step * i] == value(root, i));
        MPI_Allgather(given, count, MPI_INT, taken, count, own, comm);
        EACH(i, ranks * count) CHECK(taken[step * i] == value(i / count, i % count));
        EACH(i, ranks * count) taken[step * i] = value(rank, i);
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, taken, count, own, comm);
        EACH(i, ranks * count) CHECK(taken[step * i] == value(i / count, rank * count + i % count));
        MPI_Reduce_scatter_block(MPI_IN_PLACE, given, count, MPI_INT, MPI_SUM, comm);
        EACH(i, ranks * count) CHECK(given[i] == (i < count ? sum(rank * count + i) : value(rank, i)));
        MPI_Barrier(comm);
    }
    double term = 1.0 / (3 + rank), total, totals[MOST_RANKS];
    MPI_Allreduce(&term, &total, 1, MPI_DOUBLE, MPI_SUM, comm);
    MPI_Allgather(&total, 1, MPI_DOUBLE, totals, 1, MPI_DOUBLE, comm);
    EACH(other, ranks) CHECK(totals[other] == total && total > term);
    MPI_Comm_free(&comm), MPI_Type_free(&spaced);
}

static void communicators_come_and_go(void) {
    EACH(round, 50) {
        MPI_Comm half;
        MPI_Request requests[2];
        float count;
        int place, size, heard = -1;
        MPI_Comm_split(WORLD, (rank + round) % 2, -rank, &half);
        MPI_Comm_rank(half, &place), MPI_Comm_size(half, &size);
        MPI_Allreduce(&(float){1}, &count, 1, MPI_FLOAT, MPI_SUM, half);
        MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, requests);
        MPI_Issend(&round, 1, MPI_INT, (place + 1) % size, 0x7fffffff, half, requests + 1);
        MPI_Comm_free(&half);
        MPI_Status statuses[2];
        MPI_Waitall(2, requests, statuses);
        CHECK(count == size && heard == round && statuses->MPI_TAG == 0x7fffffff);
        CHECK(statuses->MPI_SOURCE == (place + size - 1) % size);
    }
}

/* More than have room for a group each under the tests' limits. Each is freed with a message unread. */
static void many_communicators(void) {
    enum { MANY = 1000 };
    static MPI_Comm all[MANY];
    EACH(nth, MANY) {
        float count;
        MPI_Comm_dup(WORLD, all + nth);
        MPI_Allreduce(&(float){1}, &count, 1, MPI_FLOAT, MPI_SUM, all[nth]);
        CHECK(count == ranks);
    }
    EACH(i, ranks) taken[i] = i ? -1 : rank;
    MPI_Allgather(taken, 1, MPI_INT, taken, 1, MPI_INT, *all);
    EACH(i, ranks) CHECK(taken[i] == i);
    MPI_Send(&rank, 1, MPI_INT, right, 5, *all), MPI_Probe(left, 5, *all, MPI_STATUS_IGNORE);
    EACH(nth, MANY) MPI_Comm_free(all + nth);
    int has_found;
    MPI_Comm_dup(WORLD, all), MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, *all, &has_found, MPI_STATUS_IGNORE);
    MPI_Comm_free(all);
    CHECK(!has_found);
}

static void persistent_requests_and_errors(void) {
    MPI_Datatype spaced = every_other_int();
    MPI_Request requests[2], freed;
    MPI_Recv_init(taken, LONG, spaced, left, 1, WORLD, requests);
    MPI_Ssend_init(given, LONG, MPI_INT, right, 1, WORLD, requests + 1);
    MPI_Type_free(&spaced);
    EACH(round, 3) {
        EACH(i, LONG) given[i] = value(rank, i + round);
        MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        EACH(i, LONG) CHECK(taken[2 * i] == value(left, i + round));
    }
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
    MPI_Isend(given, LONG, MPI_INT, right, 2, WORLD, &freed), MPI_Request_free(&freed);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Recv(taken, 5, MPI_INT, left, 2, WORLD, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
    CHECK(class_of(MPI_Bsend(given, 5, MPI_INT, right, 3, WORLD)) == MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void active_targets_with_gaps(void) {
    MPI_Datatype spaced = every_other_int();
    MPI_Group all, origin, target;
    MPI_Win window;
    int *memory = calloc(2 * LONG, sizeof(int));
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 1, &left, &origin), MPI_Group_incl(all, 1, &right, &target);
    MPI_Win_create(memory, 2 * LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
    fill(given, 2 * LONG);
    EACH(round, 3) {
        MPI_Win_post(origin, 0, window), MPI_Win_start(target, 0, window);
        if (round == 0) MPI_Put(given, LONG, MPI_INT, right, 1, LONG, spaced, window);
        if (round == 1) MPI_Accumulate(given, LONG, spaced, right, 1, LONG, spaced, MPI_SUM, window);
        if (round == 2) MPI_Get(taken, LONG, spaced, right, 1, LONG, spaced, window);
        MPI_Win_complete(window), MPI_Win_wait(window);
    }
    EACH(i, LONG) CHECK(!memory[2 * i] && memory[2 * i + 1] == value(left, i) + value(left, 2 * i));
    EACH(i, LONG) CHECK(taken[2 * i] == value(rank, i) + value(rank, 2 * i));
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, window);
    CHECK(class_of(MPI_Put(given, 2, MPI_INT, right, 2 * LONG - 1, 2, MPI_INT, window)) == MPI_ERR_RMA_RANGE);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(class_of(MPI_Win_unlock(right, window)) == MPI_ERR_RMA_SYNC);
    MPI_Win_free(&window), MPI_Type_free(&spaced), free(memory);
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
}

/* Two regions that touch, sides of unequal length, and a type with a double out of line. */
static void dynamic_windows_and_odd_types(void) {
    static double memory[8];
    double ones[] = {1, 1}, fetched[8] = {0}, odd;
    MPI_Aint own, bases[MOST_RANKS];
    MPI_Datatype uneven;
    MPI_Win window;
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){0, 12}, MPI_DOUBLE, &uneven), MPI_Type_commit(&uneven);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, memory, 5 * sizeof *memory), MPI_Win_attach(window, memory + 5, 3 * sizeof *memory);
    MPI_Get_address(memory, &own), MPI_Allgather(&own, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
    MPI_Win_lock_all(0, window);
    MPI_Put(ones, 2, MPI_DOUBLE, right, bases[right] + 32, 4, MPI_DOUBLE, window), MPI_Win_flush(right, window);
    MPI_Get(fetched, 8, MPI_DOUBLE, right, bases[right] + 24, 4, MPI_DOUBLE, window);
    EACH(turn, 100) MPI_Accumulate(ones, 1 + rank % 2, MPI_DOUBLE, 0, *bases, 1, rank % 2 ? uneven : MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_flush(MPI_PROC_NULL, window), MPI_Win_unlock_all(window), MPI_Barrier(WORLD);
    MPI_Win_detach(window, memory), MPI_Win_detach(window, memory + 5);
    MPI_Win_free(&window), MPI_Type_free(&uneven);
    EACH(i, 8) CHECK(fetched[i] == (i == 1 || i == 2));
    memcpy(&odd, (char *)memory + 12, sizeof odd);
    CHECK(rank || (*memory == 100 * ranks && odd == 100 * (ranks / 2)));
}

struct cells {
    long guarded, counted;
    long double wide;
    struct {
        double value;
        int index;
    } best;
};

enum { TURNS = 30 };
#define AT(field) offsetof(struct cells, field)

/* Exclusive locks guard a plain counter, against each other and against locks of all. */
static void passive_targets_exclude_each_other(void) {
    struct cells *cells;
    MPI_Win window;
    int last = ranks - 1;
    MPI_Win_create(cells = calloc(1, sizeof *cells), sizeof *cells, 1, MPI_INFO_NULL, WORLD, &window);
    EACH(turn, TURNS) {
        long count, again;
        MPI_Request request;
        __typeof__(cells->best) own = {turn * ranks + rank, rank};
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, last, 0, window);
        MPI_Rget(&count, 1, MPI_LONG, last, AT(guarded), 1, MPI_LONG, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Put(&(long){count + 1}, 1, MPI_LONG, last, AT(guarded), 1, MPI_LONG, window);
        MPI_Win_unlock(last, window);
        turn % 2 ? MPI_Win_lock_all(0, window) : MPI_Win_lock(MPI_LOCK_SHARED, last, 0, window);
        MPI_Get(&count, 1, MPI_LONG, last, AT(guarded), 1, MPI_LONG, window);
        MPI_Accumulate(&(long double){0.5}, 1, MPI_LONG_DOUBLE, last, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, window);
        MPI_Accumulate(&own, 1, MPI_DOUBLE_INT, last, AT(best), 1, MPI_DOUBLE_INT, MPI_MAXLOC, window);
        MPI_Win_flush(last, window);
        MPI_Get(&again, 1, MPI_LONG, last, AT(guarded), 1, MPI_LONG, window);
        turn % 2 ? MPI_Win_unlock_all(window) : MPI_Win_unlock(last, window);
        CHECK(again == count);
    }
    MPI_Win_free(&window);
    CHECK(rank != last || (cells->guarded == TURNS * ranks && cells->wide == 0.5 * TURNS * ranks));
    CHECK(rank != last || (cells->best.value == TURNS * ranks - 1 && cells->best.index == last));
    free(cells);
}

static void *count_up(void *window) {
    EACH(turn, 10 * TURNS) {
        long one = 1, old = -1;
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, AT(counted), MPI_SUM, *(MPI_Win *)window);
        MPI_Win_flush(0, *(MPI_Win *)window);
        CHECK(old >= turn);
    }
    return NULL;
}

static void threads_share_an_allocated_window(int count) {
    struct cells *cells;
    pthread_t threads[3];
    MPI_Win window;
    long total;
    MPI_Win_allocate(sizeof *cells, 1, MPI_INFO_NULL, WORLD, &cells, &window);
    cells->counted = 0;
    MPI_Win_lock_all(0, window), MPI_Barrier(WORLD);
    EACH(nth, count) CHECK(pthread_create(threads + nth, NULL, count_up, &window) == 0);
    count_up(&window);
    EACH(nth, count) pthread_join(threads[nth], NULL);
    MPI_Barrier(WORLD);
    MPI_Fetch_and_op(NULL, &total, MPI_LONG, 0, AT(counted), MPI_NO_OP, window);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    CHECK(total == 10 * TURNS * (count + 1) * ranks);
}

#if OMPI_MAJOR_VERSION >= 5
static void a_session_has_a_world_of_its_own(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm, extra;
    int total;
    /* So that the ranks number the communicator differently. */
    if (rank == 0) MPI_Comm_dup(MPI_COMM_SELF, &extra);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "check", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Allreduce(&(int){value(rank, 0)}, &total, 1, MPI_INT, MPI_SUM, comm);
    CHECK(total == sum(0));
    MPI_Group own, others;
    MPI_Comm between;
    double count;
    MPI_Group_incl(group, 1, &(int){0}, &own), MPI_Group_difference(group, own, &others);
    MPI_Intercomm_create_from_groups(rank ? others : own, 0, rank ? own : others, 0, "halves", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &between);
    MPI_Allreduce(&(double){1}, &count, 1, MPI_DOUBLE, MPI_SUM, between);
    CHECK(count == (rank ? 1 : ranks - 1));
    MPI_Allreduce(&(double){1}, &count, 1, MPI_DOUBLE, MPI_SUM, comm);
    CHECK(count == ranks);
    MPI_Comm_free(&between), MPI_Group_free(&own), MPI_Group_free(&others);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
    if (rank == 0) MPI_Comm_free(&extra);
}
#endif

static void parents_and_children_merge(char *program, MPI_Comm between) {
    bool is_child = between != MPI_COMM_NULL;
    MPI_Comm merged;
    int size, heard;
    double count;
    if (!is_child) MPI_Comm_spawn(program, MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &between, MPI_ERRCODES_IGNORE);
    if (rank < 2) MPI_Sendrecv(&(int){is_child}, 1, MPI_INT, rank, 0, &heard, 1, MPI_INT, rank, 0, between, MPI_STATUS_IGNORE);
    MPI_Intercomm_merge(between, is_child, &merged), MPI_Comm_size(merged, &size);
    MPI_Allreduce(&(double){1}, &count, 1, MPI_DOUBLE, MPI_SUM, merged);
    CHECK(count == size && size > ranks && (rank >= 2 || heard == !is_child));
    MPI_Comm_free(&merged), MPI_Comm_disconnect(&between);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    int has_threads = strcmp(mode, "threads") == 0, level;
    MPI_Comm parent;
    MPI_Init_thread(&count, &arguments, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks), MPI_Comm_get_parent(&parent);
    CHECK(ranks >= 2 && ranks <= MOST_RANKS && (!has_threads || level == MPI_THREAD_MULTIPLE));
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    if (parent != MPI_COMM_NULL) return parents_and_children_merge(NULL, parent), MPI_Finalize();
    if (strcmp(mode, "spawn") == 0) parents_and_children_merge(*arguments, MPI_COMM_NULL);
    collectives(), communicators_come_and_go(), persistent_requests_and_errors();
    if (strcmp(mode, "single") == 0) many_communicators();
    active_targets_with_gaps(), dynamic_windows_and_odd_types(), passive_targets_exclude_each_other();
    threads_share_an_allocated_window(3 * has_threads);
#if OMPI_MAJOR_VERSION >= 5
    a_session_has_a_world_of_its_own();
#endif
    /* Programs do this, and it is no cause for alarm. */
    MPI_Irecv(taken, 1, MPI_INT, left, 9, WORLD, &(MPI_Request){0});
    if (rank == 0) printf("all correct on %d ranks\n", ranks);
    return MPI_Finalize();
}
