/* An ordinary MPI program that checks its own results, on any even number of ranks.
 * With the argument "threads" it asks for MPI_THREAD_MULTIPLE, and uses it too.
 * With "ping-pong" it does only that, and with "deadlock", "flood" or "descriptors" it does that first.
 * With "absent" or "returned", and a folder, two ranks first check what moves while one makes no calls. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

enum { LARGE = 300000, THREADS = 3 };
/* In ints: empty, inline, injected, eager and rendezvous. */
static const int sizes[] = {0, 1, 500, 3000, LARGE};
static int rank, ranks, partner, left, right;
static int out[LARGE], in[LARGE];

static void fail(const char *condition, int line) {
    fprintf(stderr, "rank %d, line %d: %s is false\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static int pattern(int from, int salt, int index) { return from * 1000003 + salt * 7919 + index; }

static int *filled(int count, int salt) {
    for (int i = 0; i < count; i++) out[i] = pattern(rank, salt, i);
    return out;
}

static void check_message(const MPI_Status *status, int from, int count, int tag) {
    int received;
    MPI_Get_count(status, MPI_INT, &received);
    CHECK(received == count && status->MPI_SOURCE == from && status->MPI_TAG == tag);
    for (int i = 0; i < count; i++) CHECK(in[i] == pattern(from, tag, i));
}

static void ping_pong(void) {
    for (int turn = 0; turn < 40; turn++) {
        int count = sizes[turn / 8];
        MPI_Status status;
        if (turn % 2 == rank % 2) {
            MPI_Send(filled(count, turn), count, MPI_INT, partner, turn, WORLD);
            continue;
        }
        MPI_Recv(in, LARGE, MPI_INT, partner, turn, WORLD, &status);
        check_message(&status, partner, count, turn);
    }
}

static void every_send_mode(void) {
    static char room[2 * (sizeof out + MPI_BSEND_OVERHEAD)];
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    int (*started[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend, MPI_Send_init};
    for (int mode = 0; mode < 9; mode++) {
        void *detached;
        int detached_size;
        MPI_Buffer_attach(room, sizeof room);
        for (int size = 0; size < 5; size++) {
            int count = sizes[size], tag = 5 * mode + size;
            MPI_Request receive, send = MPI_REQUEST_NULL;
            MPI_Status status;
            MPI_Irecv(in, LARGE, MPI_INT, partner, tag, WORLD, &receive);
            /* A ready send needs the receive to be posted. */
            MPI_Sendrecv(NULL, 0, MPI_INT, partner, 99, NULL, 0, MPI_INT, partner, 99, WORLD, MPI_STATUS_IGNORE);
            if (mode < 4) blocking[mode](filled(count, tag), count, MPI_INT, partner, tag, WORLD);
            else started[mode - 4](filled(count, tag), count, MPI_INT, partner, tag, WORLD, &send);
            if (mode == 8) MPI_Start(&send);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            if (mode == 8) MPI_Request_free(&send);
            MPI_Wait(&receive, &status);
            check_message(&status, partner, count, tag);
        }
        MPI_Buffer_detach(&detached, &detached_size);
    }
}

static void a_synchronous_send_waits_for_its_receive(void) {
    MPI_Request send;
    MPI_Status status;
    int done;
    MPI_Issend(filled(1, 1), 1, MPI_INT, right, 1, WORLD, &send);
    MPI_Probe(left, 1, WORLD, &status);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(in, 1, MPI_INT, left, 1, WORLD, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    check_message(&status, left, 1, 1);
}

static void wildcards_keep_each_senders_order(void) {
    enum { EACH = 600 };
    if (rank != 0) {
        for (int tag = 0; tag < EACH; tag++) MPI_Send(filled(tag * 5, tag), tag * 5, MPI_INT, 0, tag, WORLD);
        return;
    }
    int *next = calloc(ranks, sizeof *next);
    for (int i = 0; i < EACH * (ranks - 1); i++) {
        MPI_Status status;
        MPI_Recv(in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int tag = next[status.MPI_SOURCE]++;
        check_message(&status, status.MPI_SOURCE, tag * 5, tag);
    }
    free(next);
}

static void probes(void) {
    for (int size = 0; size < 5; size++) {
        MPI_Request send;
        MPI_Status status;
        MPI_Message message;
        int found, count;
        MPI_Isend(filled(sizes[size], size), sizes[size], MPI_INT, right, size, WORLD, &send);
        MPI_Probe(MPI_ANY_SOURCE, size, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == sizes[size] && status.MPI_SOURCE == left);
        MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Iprobe(left, size, WORLD, &found, &status);
        CHECK(!found);
        MPI_Mrecv(in, count, MPI_INT, &message, &status);
        check_message(&status, left, count, size);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
}

static void a_cancelled_receive_takes_nothing(void) {
    MPI_Request receive;
    MPI_Status status;
    int cancelled;
    MPI_Irecv(in, 1, MPI_INT, left, 7, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(filled(1, 7), 1, MPI_INT, right, 7, in, 1, MPI_INT, left, 7, WORLD, &status);
    check_message(&status, left, 1, 7);
    MPI_Sendrecv(filled(LARGE, 8), LARGE, MPI_INT, rank, 8, in, LARGE, MPI_INT, rank, 8, WORLD, &status);
    check_message(&status, rank, LARGE, 8);
}

static void collectives(void) {
    int share = LARGE / ranks, sum = ranks * (ranks - 1) / 2, below = 0;
    MPI_Bcast(filled(LARGE, 1), LARGE, MPI_INT, ranks - 1, WORLD);
    for (int i = 0; i < LARGE; i++) CHECK(out[i] == pattern(ranks - 1, 1, i));
    MPI_Allreduce(filled(LARGE, 0), in, LARGE, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < LARGE; i++) CHECK(in[i] == pattern(sum, 0, 0) + ranks * i);
    MPI_Alltoall(filled(LARGE, 2), share, MPI_INT, in, share, MPI_INT, WORLD);
    for (int i = 0; i < share * ranks; i++) CHECK(in[i] == pattern(i / share, 2, rank * share + i % share));
    MPI_Request request;
    MPI_Iallgather(&rank, 1, MPI_INT, in, 1, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < ranks; i++) CHECK(in[i] == i);
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Scan(&(int){1}, &below, 1, MPI_INT, MPI_SUM, half);
    CHECK(below == rank / 2 + 1);
    MPI_Comm_free(&half);
}

static void derived_types(void) {
    for (int blocks = 3; blocks < LARGE / 5; blocks *= 25) {
        MPI_Datatype sent, received;
        MPI_Type_vector(blocks, 2, 5, MPI_INT, &sent);
        MPI_Type_vector(2 * blocks, 1, 2, MPI_INT, &received);
        MPI_Type_commit(&sent);
        MPI_Type_commit(&received);
        memset(in, 0, sizeof in);
        MPI_Sendrecv(filled(LARGE, 3), 1, sent, right, 3, in, 1, received, left, 3, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2 * blocks; i++) CHECK(in[2 * i] == pattern(left, 3, i / 2 * 5 + i % 2) && !in[2 * i + 1]);
        MPI_Type_free(&sent);
        MPI_Type_free(&received);
    }
}

static void windows(void) {
    enum { ADDS = 20 };
    int *memory = calloc(LARGE, sizeof *memory), one = 1, old, winners;
    MPI_Win window;
    MPI_Win_create(memory, LARGE * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(filled(LARGE, 4), LARGE, MPI_INT, right, 0, LARGE, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < LARGE; i++) CHECK(memory[i] == pattern(left, 4, i));
    MPI_Get(in, LARGE, MPI_INT, right, 0, LARGE, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(memcmp(in, out, sizeof in) == 0);
    memory[0] = memory[1] = memory[2] = 0;
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Barrier(WORLD);

    MPI_Win_lock_all(0, window);
    for (int i = 0, last = -1; i < ADDS; i++, last = old) {
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 1, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(old > last);
    }
    MPI_Compare_and_swap(&one, &(int){0}, &old, MPI_INT, 0, 2, window);
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&(int){old == 0}, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(in, 2, MPI_INT, 0, 0, 2, MPI_INT, window);
    MPI_Win_unlock(0, window);
    CHECK(winners == 1 && in[0] == ADDS * ranks && in[1] == ADDS * ranks);
    MPI_Win_free(&window);
    free(memory);
}

static void shared_windows(void) {
    MPI_Comm host;
    MPI_Win window;
    MPI_Aint bytes;
    int *mine, *next, place, sharers, unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &sharers);
    MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, host, &mine, &window);
    MPI_Win_shared_query(window, (place + 1) % sharers, &bytes, &unit, &next);
    MPI_Win_fence(0, window);
    *mine = 100 + place;
    MPI_Win_fence(0, window);
    CHECK(*next == 100 + (place + 1) % sharers);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

static void dynamic_windows(void) {
    MPI_Win window;
    MPI_Aint mine, theirs;
    int one = 1, old;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    for (int size = 1; size < 5; size++) {
        int count = sizes[size], *memory = calloc(count, sizeof *memory);
        MPI_Win_attach(window, memory, count * sizeof *memory);
        MPI_Get_address(memory, &mine);
        MPI_Sendrecv(&mine, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Win_lock_all(0, window);
        MPI_Put(filled(count, size), count, MPI_INT, right, theirs, count, MPI_INT, window);
        MPI_Win_flush(right, window);
        MPI_Fetch_and_op(&one, &old, MPI_INT, right, theirs, MPI_SUM, window);
        MPI_Win_unlock_all(window);
        MPI_Barrier(WORLD);
        CHECK(old == out[0]);
        for (int i = 0; i < count; i++) CHECK(memory[i] == pattern(left, size, i) + (i == 0));
        MPI_Win_detach(window, memory);
        free(memory);
    }
    MPI_Win_free(&window);
}

static void *exchange(void *argument) {
    int tag = *(int *)argument, *mine = malloc(2 * LARGE * sizeof *mine), *theirs = mine + LARGE;
    for (int round = 0; round < 10; round++) {
        int count = sizes[round % 5];
        for (int i = 0; i < count; i++) mine[i] = pattern(rank, tag + round, i);
        MPI_Sendrecv(mine, count, MPI_INT, partner, tag, theirs, count, MPI_INT, partner, tag, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK(theirs[i] == pattern(partner, tag + round, i));
    }
    free(mine);
    return NULL;
}

static void threads(void) {
    pthread_t running[THREADS];
    int tags[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tags[i] = 100 * i;
        CHECK(pthread_create(running + i, NULL, exchange, tags + i) == 0);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(running[i], NULL) == 0);
}

/* A real mistake: both partners send first, and neither send can end before a receive. */
static void deadlock(void) {
    static char bytes[4242];
    MPI_Ssend(bytes, sizeof bytes, MPI_CHAR, partner, 0x77, WORLD);
    MPI_Recv(bytes, sizeof bytes, MPI_CHAR, partner, 0x77, WORLD, MPI_STATUS_IGNORE);
}

/* Correct MPI that needs no buffering: sends, a barrier, and only then the receives. */
static void flood(void) {
    enum { COUNT = 5000 };
    static MPI_Request sends[COUNT];
    filled(COUNT, 0);
    for (int i = 0; i < COUNT && rank % 2; i++) MPI_Isend(out + i, 1, MPI_INT, partner, 0, WORLD, sends + i);
    MPI_Barrier(WORLD);
    if (rank % 2) MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT && rank % 2 == 0; i++) {
        MPI_Recv(in, 1, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == pattern(partner, 0, i));
    }
}

/* Rank 0 hears from every rank, with too few descriptors left for them all. */
static void short_of_descriptors(void) {
    if (rank != 0) {
        MPI_Ssend(&rank, 1, MPI_INT, 0, 0, WORLD);
        return;
    }
    int opened[128], count = 0, sum = 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}) == 0);
    while ((opened[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
    for (int spare = 0; spare < 4; spare++) close(opened[--count]);
    for (int i = 1; i < ranks; i++, sum += in[0]) MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(sum == ranks * (ranks - 1) / 2);
}

/* Ranks tell each other by a file that a step is over, since a call of MPI's would make progress. */
static char flag[4096];

static void stay_out_until_told(void) {
    for (int waited = 0; unlink(flag) != 0; waited++, usleep(1000)) CHECK(waited < 30000);
}

static void tell(void) { CHECK(close(creat(flag, 0600)) == 0); }

/* Blocking sends have returned. The first is also the first message to its peer. */
static void returned_sends_arrive(void) {
    static const int counts[] = {1, 100, 3000};
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < counts[round]; i++) {
            MPI_Status status;
            if (rank == 0) MPI_Send(filled(2, i), 2, MPI_INT, 1, i, WORLD);
            else MPI_Recv(in, 2, MPI_INT, 0, i, WORLD, &status), check_message(&status, 0, 2, i);
        }
        rank == 0 ? stay_out_until_told() : tell();
    }
}

/* Either side has only posted its part of a burst. */
static void posted_bursts_move(void) {
    enum { BURST = 6 };
    for (int round = 0; round < 4; round++) {
        int count = round < 2 ? 2048 : LARGE / BURST, absent = round % 2;
        MPI_Request requests[BURST];
        filled(BURST * count, round);
        MPI_Barrier(WORLD);
        for (int i = 0; i < BURST; i++) {
            if (rank == 0) MPI_Isend(out + i * count, count, MPI_INT, 1, 0, WORLD, requests + i);
            else MPI_Irecv(in + i * count, count, MPI_INT, 0, 0, WORLD, requests + i);
        }
        if (rank == absent) stay_out_until_told();
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        if (rank != absent) tell();
        for (int i = 0; i < BURST * count && rank == 1; i++) CHECK(in[i] == pattern(0, round, i));
    }
}

/* A spin lock in rank 0's window guards a counter there. Rank 0 takes it too, and then stays out. */
static void a_lock_in_a_window_is_fair(void) {
    enum { TURNS = 100, LOCK = 0, COUNTER = 1 };
    static long cells[2];
    MPI_Win window;
    MPI_Win_create(cells, sizeof cells, sizeof *cells, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < TURNS; turn++) {
        long taken = 1, was = 1, count;
        for (double began = MPI_Wtime(); was; MPI_Win_flush(0, window)) {
            CHECK(MPI_Wtime() - began < 30);
            MPI_Get_accumulate(&taken, 1, MPI_LONG, &was, 1, MPI_LONG, 0, LOCK, 1, MPI_LONG, MPI_REPLACE, window);
        }
        MPI_Get(&count, 1, MPI_LONG, 0, COUNTER, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        count++;
        MPI_Put(&count, 1, MPI_LONG, 0, COUNTER, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        MPI_Accumulate(&was, 1, MPI_LONG, 0, LOCK, 1, MPI_LONG, MPI_REPLACE, window);
        MPI_Win_flush(0, window);
    }
#ifndef MPICH /* It serves these atomics itself, in the target's calls. */
    rank == 0 ? stay_out_until_told() : tell();
#endif
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(rank != 0 || cells[COUNTER] == 2 * TURNS);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    int threaded = strcmp(mode, "threads") == 0, level;
    MPI_Init_thread(&count, &arguments, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks % 2 == 0 && (!threaded || level == MPI_THREAD_MULTIPLE));
    partner = rank ^ 1, left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    if (strcmp(mode, "deadlock") == 0) deadlock();
    if (strcmp(mode, "descriptors") == 0) short_of_descriptors();
    if (strcmp(mode, "flood") == 0) flood();
    if (strcmp(mode, "absent") == 0 || strcmp(mode, "returned") == 0) {
        CHECK(ranks == 2 && count > 2);
        snprintf(flag, sizeof flag, "%s/told", arguments[2]);
        returned_sends_arrive();
    }
    if (strcmp(mode, "absent") == 0) posted_bursts_move(), a_lock_in_a_window_is_fair();
#define RUN(part) (part(), MPI_Barrier(WORLD), rank == 0 ? printf("%s\n", #part), fflush(stdout) : 0)
    RUN(ping_pong);
    if (!threaded && *mode && strcmp(mode, "single") != 0) {
        if (rank == 0) printf("%s correct on %d ranks\n", mode, ranks);
        return MPI_Finalize();
    }
    RUN(every_send_mode);
    RUN(a_synchronous_send_waits_for_its_receive);
    RUN(wildcards_keep_each_senders_order);
    RUN(probes);
    RUN(a_cancelled_receive_takes_nothing);
    RUN(collectives);
    RUN(derived_types);
    RUN(windows);
    RUN(shared_windows);
    RUN(dynamic_windows);
    if (threaded) RUN(threads);
    if (rank == 0) printf("all correct on %d ranks\n", ranks);
    return MPI_Finalize();
}
