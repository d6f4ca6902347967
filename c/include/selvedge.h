/* Selvedge for Linux: messages, remote memory, counters, triggers and collectives.
 *
 * A call that returns `int32_t` gives zero or more on success, and otherwise a negative code.
 * `selvedge_error` then has the cause in words. Pointers must be valid for their stated lengths,
 * and not null unless it says so. Handles are integers that are never zero, and a stale one is an
 * error. Times are in nanoseconds. */

#ifndef SELVEDGE_H
#define SELVEDGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Codes */

// The operation has succeeded.
#define SELVEDGE_DONE 0
// The operation is under way.
#define SELVEDGE_PENDING 1
// A pool is full for now: make progress and try again.
#define SELVEDGE_TRY_AGAIN -1
// A limit is exceeded, and waiting will not help.
#define SELVEDGE_EXCEEDS -2
// The handle names nothing, or something that is gone.
#define SELVEDGE_STALE -3
// The object, the name or the key is in use.
#define SELVEDGE_BUSY -4
// The message was longer than the buffer, which holds its start.
#define SELVEDGE_TRUNCATED -5
// The operation was cancelled.
#define SELVEDGE_CANCELLED -6
// The deadline passed.
#define SELVEDGE_TIMED_OUT -7
// The peer is gone.
#define SELVEDGE_PEER_LOST -8
// No connection to the peer could be made.
#define SELVEDGE_UNREACHABLE -9
// No region has the key.
#define SELVEDGE_UNKNOWN_KEY -10
// The region lacks the right, or the range is outside it.
#define SELVEDGE_ACCESS_DENIED -11
// The arguments or the settings are wrong.
#define SELVEDGE_INVALID -12
// The operating system refused something.
#define SELVEDGE_SYSTEM -13
// A counter has counted an error during the wait.
#define SELVEDGE_COUNTER_ERRORS -14

// What a code means, as a static string.
const char *selvedge_describe(int32_t code);

// Why this thread's last failed call failed. The text lasts until its next failure.
const char *selvedge_error(void);

/* Endpoints and peers */

// An endpoint, with its peers, counters, regions and groups.
typedef struct SelvedgeEndpoint SelvedgeEndpoint;

// How to open an endpoint. Fields that do not apply are zero.
typedef struct SelvedgeOptions {
  // A well-known `name:NAME` or `HOST:PORT` to answer to as well.
  const char *name;
  // Names and values of settings in turn, ended by null. They override `SELVEDGE_*` variables.
  const char *const *settings;
  // Several threads may be in calls at once, which costs a lock. Otherwise they must take turns.
  bool threads;
} SelvedgeOptions;

// Room for the text of any exact address, with its final zero.
#define SELVEDGE_ADDRESS_CHARS 115
// As the source of a receive or a probe: any peer.
#define SELVEDGE_ANY 0

// Opens an endpoint. `options` may be null.
int32_t selvedge_open(const SelvedgeOptions *options, SelvedgeEndpoint **endpoint);

// Closes an endpoint, after waiting up to `SELVEDGE_LINGER` for its sends and accesses. Requests
// that are left end as cancelled, and their `on_end` is called but must not use the endpoint.
void selvedge_close(SelvedgeEndpoint *endpoint);

// Writes the endpoint's exact address into `room` bytes, which must be `SELVEDGE_ADDRESS_CHARS` or
// more. Whoever has it can connect.
int32_t selvedge_address(SelvedgeEndpoint *endpoint, char *text, size_t room);

// Adds a peer by its exact address, `name:NAME` or `HOST:PORT`. The connection is made on first use.
int32_t selvedge_add_peer(SelvedgeEndpoint *endpoint, const char *address, uint64_t *peer);

// Hangs up on a peer, fails its work and frees its entry.
int32_t selvedge_remove_peer(SelvedgeEndpoint *endpoint, uint64_t peer);

// The next peer that was lost, or zero.
uint64_t selvedge_next_loss(SelvedgeEndpoint *endpoint);

// Says that peers may leave from now on, as at the end of a job. Work that this fails is then not
// reported on standard error.
void selvedge_expect_losses(SelvedgeEndpoint *endpoint);

/* Requests
 *
 * Each operation takes a request, which is the caller's own memory. The call returns
 * `SELVEDGE_DONE` if the operation has succeeded already, a negative code if it was refused or has
 * failed already, or `SELVEDGE_PENDING`. The request's `status` is the same. A pending request and
 * its buffers must stay in place until `selvedge_progress` or `selvedge_wait` has ended it. */

// How an operation ended. Only `status` is set for a send or a write that is done at once.
typedef struct SelvedgeCompletion {
  // `SELVEDGE_DONE`, `SELVEDGE_PENDING`, or a negative code.
  int32_t status;
  // The caller's own. The library never touches it.
  uint64_t context;
  // The destination, the message's source, or the member that has failed a collective; or zero.
  uint64_t peer;
  // The bytes moved.
  size_t len;
  // The message's tag.
  uint64_t tag;
  // The message's data, a fetched value, or the rank of the member that has failed a collective.
  uint64_t data;
} SelvedgeCompletion;

// Set `on_end` before the first use, as zeroing the whole does.
typedef struct SelvedgeRequest {
  SelvedgeCompletion completion;
  // Null, or what to call when a pending request ends. It runs in `selvedge_progress` or
  // `selvedge_wait`, may make any call but `selvedge_close`, and may free or reuse the request.
  void (*on_end)(struct SelvedgeRequest *request);
  // The library's own.
  uint64_t reserved[3];
} SelvedgeRequest;

// No time limit.
#define SELVEDGE_FOREVER UINT64_MAX

// Moves all that can move without waiting, and returns how many requests that has ended. Work also
// moves while the program makes no calls, but requests end only here and in `selvedge_wait`. After
// many calls that find nothing, it yields the core.
int32_t selvedge_progress(SelvedgeEndpoint *endpoint);

// Makes progress, and then sleeps, until a request with no `on_end` has ended, and returns its
// status; or until `timeout` is over, and returns `SELVEDGE_PENDING`. With a null request it waits
// until any has ended, and returns `SELVEDGE_DONE`.
int32_t selvedge_wait(SelvedgeEndpoint *endpoint, SelvedgeRequest *request, uint64_t timeout);

// Asks that a pending request be cancelled, and says whether it was early enough to ask. Its
// status has the outcome. Cancelling a collective fails its group: on each member, in this
// collective or the next.
bool selvedge_cancel(SelvedgeEndpoint *endpoint, SelvedgeRequest *request);

// Why a request has failed, naming its peer. The text lasts as that of `selvedge_error` does.
const char *selvedge_explain(SelvedgeEndpoint *endpoint, const SelvedgeRequest *request);

// Prepares to sleep in the caller's own event loop. Returns a descriptor that becomes readable
// when progress is needed, or `SELVEDGE_TRY_AGAIN` if it is needed now.
int32_t selvedge_try_wait(SelvedgeEndpoint *endpoint);

/* Messages */

// Sends a tagged message. `data` is any word, and comes out in the receiver's completion.
int32_t selvedge_send(SelvedgeEndpoint *endpoint, uint64_t peer, const void *bytes, size_t len,
                      uint64_t tag, uint64_t data, SelvedgeRequest *request);

// Receives the oldest message from `peer` whose tag equals `tag` outside the bits of `ignore`.
int32_t selvedge_receive(SelvedgeEndpoint *endpoint, uint64_t peer, void *bytes, size_t len,
                         uint64_t tag, uint64_t ignore, SelvedgeRequest *request);

// Makes progress, and returns 1 if such a receive would take a message now, or else 0. `found` then
// describes it. Unless `claim` is null, the message is set aside for `SELVEDGE_RECEIVE_CLAIMED`.
int32_t selvedge_probe(SelvedgeEndpoint *endpoint, uint64_t peer, uint64_t tag, uint64_t ignore,
                       SelvedgeCompletion *found, uint64_t *claim);

/* Regions and accesses */

// Peers may read the region.
#define SELVEDGE_MAY_READ 1
// Peers may write the region.
#define SELVEDGE_MAY_WRITE 2
// Peers name its bytes by their addresses in this process, and not by offset.
#define SELVEDGE_BY_ADDRESS 4

// Zeroed memory that starts on a page; or null. Peers of the same user on this host map it, and
// reach its regions with no help from this process. It costs one descriptor.
void *selvedge_allocate(size_t len);

// Frees what `selvedge_allocate` gave, at once: as with `free`, nothing may use it any more, so
// first remove its regions and let its requests end. Null is allowed.
int32_t selvedge_free(void *bytes);

// Opens bytes to peers until they are removed. Each change that a peer makes raises `counter`,
// unless that is zero.
int32_t selvedge_register(SelvedgeEndpoint *endpoint, void *bytes, size_t len, uint8_t rights,
                          uint64_t counter, uint64_t *region, uint64_t *key);

// Removes a region. Once this has succeeded, no peer touches its bytes.
int32_t selvedge_remove_region(SelvedgeEndpoint *endpoint, uint64_t region);

// Writes into a peer's region. It ends when the bytes are there.
int32_t selvedge_write(SelvedgeEndpoint *endpoint, uint64_t peer, const void *bytes, size_t len,
                       uint64_t key, uint64_t address, SelvedgeRequest *request);

// Reads from a peer's region.
int32_t selvedge_read(SelvedgeEndpoint *endpoint, uint64_t peer, void *bytes, size_t len,
                      uint64_t key, uint64_t address, SelvedgeRequest *request);

/* Counters */

// Opens a counter at zero.
int32_t selvedge_open_counter(SelvedgeEndpoint *endpoint, uint64_t *counter);

// Closes a counter that nothing refers to.
int32_t selvedge_close_counter(SelvedgeEndpoint *endpoint, uint64_t counter);

// Reads how many successes and errors a counter has seen.
int32_t selvedge_read_counter(SelvedgeEndpoint *endpoint, uint64_t counter, uint64_t *successes,
                              uint64_t *errors);

// Adds to a counter, and starts the work whose threshold that reaches.
int32_t selvedge_add_to_counter(SelvedgeEndpoint *endpoint, uint64_t counter, uint64_t count);

// Waits until a counter's successes reach `threshold`, it counts an error, or the time is over.
int32_t selvedge_wait_counter(SelvedgeEndpoint *endpoint, uint64_t counter, uint64_t threshold,
                              uint64_t timeout);

/* Any operation, with options */

// Sends a tagged message.
#define SELVEDGE_SEND 0
// Receives a tagged message.
#define SELVEDGE_RECEIVE 1
// Writes into a peer's region.
#define SELVEDGE_WRITE 2
// Reads from a peer's region.
#define SELVEDGE_READ 3
// Adds each 64-bit word of the buffer to a word of a peer's region.
#define SELVEDGE_ADD 4
// Adds the buffer's one word, and gives the old value as the completion's `data`.
#define SELVEDGE_FETCH_ADD 5
// Stores the first of the buffer's two words if the peer's word equals the second, and gives the
// old value as the completion's `data`.
#define SELVEDGE_COMPARE_SWAP 6
// Applies `op` to up to 512 bytes of a peer's elements of `type`. The buffer holds an operand for
// each. An `op` that reads or compares needs `SELVEDGE_FETCH`.
#define SELVEDGE_ATOMIC 7
// The same, and stores the old values in `result`. If that is null, up to 8 bytes of them are the
// completion's `data`. If `op` compares, the operands are followed by as many values to compare.
// For `SELVEDGE_OP_READ`, `len` is that of the elements and `bytes` is unused.
#define SELVEDGE_FETCH 8
// Receives the message that a probe has set aside under `claim`.
#define SELVEDGE_RECEIVE_CLAIMED 9
// Adds `data` to `counter`.
#define SELVEDGE_COUNT 10

// The send ends once its message would survive this process's exit.
#define SELVEDGE_ARRIVED 1
// The send ends once the peer's engine has its message.
#define SELVEDGE_DELIVERED 2
// The send ends once a receive has taken its message.
#define SELVEDGE_MATCHED 4
// The operation waits until earlier work to its peer has ended.
#define SELVEDGE_FENCE 8

// Operations of atomics and reductions.
#define SELVEDGE_OP_MIN 0
#define SELVEDGE_OP_MAX 1
#define SELVEDGE_OP_SUM 2
#define SELVEDGE_OP_PRODUCT 3
#define SELVEDGE_OP_LOGICAL_OR 4
#define SELVEDGE_OP_LOGICAL_AND 5
#define SELVEDGE_OP_BIT_OR 6
#define SELVEDGE_OP_BIT_AND 7
#define SELVEDGE_OP_LOGICAL_XOR 8
#define SELVEDGE_OP_BIT_XOR 9
// Of atomics alone.
#define SELVEDGE_OP_READ 10
#define SELVEDGE_OP_WRITE 11
// Those that compare. Each stores the operand if the value to compare is so to the old one.
#define SELVEDGE_OP_SWAP_IF_EQUAL 12
#define SELVEDGE_OP_SWAP_IF_NOT_EQUAL 13
#define SELVEDGE_OP_SWAP_IF_AT_MOST 14
#define SELVEDGE_OP_SWAP_IF_LESS 15
#define SELVEDGE_OP_SWAP_IF_AT_LEAST 16
#define SELVEDGE_OP_SWAP_IF_GREATER 17
// Stores those bits of the operand that the value to compare has set.
#define SELVEDGE_OP_MASKED_SWAP 18

// Types of elements.
#define SELVEDGE_I8 0
#define SELVEDGE_U8 1
#define SELVEDGE_I16 2
#define SELVEDGE_U16 3
#define SELVEDGE_I32 4
#define SELVEDGE_U32 5
#define SELVEDGE_I64 6
#define SELVEDGE_U64 7
#define SELVEDGE_F32 8
#define SELVEDGE_F64 9
// Of atomics alone.
#define SELVEDGE_COMPLEX_F32 10
#define SELVEDGE_COMPLEX_F64 11
// Of collectives alone.
#define SELVEDGE_F16 12
#define SELVEDGE_BF16 13

// Bytes of a peer's region.
typedef struct SelvedgeRange {
  uint64_t key;
  uint64_t address;
  uint64_t len;
} SelvedgeRange;

// One operation. Fields that do not apply are zero. It is not needed once the call has returned.
typedef struct SelvedgeWork {
  // What to do, such as `SELVEDGE_SEND`.
  uint8_t action;
  // Options, such as `SELVEDGE_MATCHED`.
  uint8_t flags;
  // An atomic's operation and type.
  uint8_t op;
  uint8_t type;
  // The peer; or, for a receive, `SELVEDGE_ANY`.
  uint64_t peer;
  // The local bytes.
  void *bytes;
  size_t len;
  // A message's tag, and the bits of it that a receive does not compare.
  uint64_t tag;
  uint64_t ignore;
  // A word to send with a message, or to add to a counter.
  uint64_t data;
  // The key of the peer's region, and the place in it.
  uint64_t key;
  uint64_t address;
  // Or, for a read or a write, up to 1,000,000 ranges that add up to `len`.
  const SelvedgeRange *ranges;
  size_t range_count;
  // Where fetched values go.
  void *result;
  // What a probe gave.
  uint64_t claim;
  // When to give up, by `CLOCK_MONOTONIC`.
  uint64_t deadline;
  // A counter to raise when it ends.
  uint64_t counter;
  // A counter to wait for, and the count at which to start.
  uint64_t after;
  uint64_t threshold;
} SelvedgeWork;

// Posts any operation.
int32_t selvedge_post(SelvedgeEndpoint *endpoint, const SelvedgeWork *work, SelvedgeRequest *request);

/* Collectives
 *
 * The members of a group call the same collectives in the same order. `count` is in elements: those
 * of one block in an allgather, a reduce-scatter or an all-to-all, and otherwise of the whole array.
 * With a null `input`, a collective works in place: `output` is the whole array, in which a member's
 * own block is its input to an allgather, or its result of a reduce-scatter. */

// Opens a group in which this endpoint is member `rank`, without waiting for the others. They give
// the same `id`, which no open or failed group of theirs has, and list the `size` members in the
// same order. The entry at `rank` is not used.
int32_t selvedge_open_group(SelvedgeEndpoint *endpoint, uint32_t id, uint32_t rank,
                            const uint64_t *members, uint32_t size, uint64_t *group);

// Frees a group, and cancels it if it has a collective under way.
int32_t selvedge_close_group(SelvedgeEndpoint *endpoint, uint64_t group);

// Ends once every member has called it.
int32_t selvedge_barrier(SelvedgeEndpoint *endpoint, uint64_t group, SelvedgeRequest *request);

// Gives everybody the array of member `root`.
int32_t selvedge_broadcast(SelvedgeEndpoint *endpoint, uint64_t group, void *array, size_t count,
                           uint8_t type, uint32_t root, SelvedgeRequest *request);

// Gives member `root` the combination of everybody's arrays. The others' `output` may be null.
int32_t selvedge_reduce(SelvedgeEndpoint *endpoint, uint64_t group, const void *input, void *output,
                        size_t count, uint8_t type, uint8_t op, uint32_t root,
                        SelvedgeRequest *request);

// Gives everybody the combination of everybody's arrays.
int32_t selvedge_allreduce(SelvedgeEndpoint *endpoint, uint64_t group, const void *input,
                           void *output, size_t count, uint8_t type, uint8_t op,
                           SelvedgeRequest *request);

// Gives everybody each member's block, in order of rank.
int32_t selvedge_allgather(SelvedgeEndpoint *endpoint, uint64_t group, const void *input,
                           void *output, size_t count, uint8_t type, SelvedgeRequest *request);

// Gives each member its own block of the combination of everybody's arrays.
int32_t selvedge_reduce_scatter(SelvedgeEndpoint *endpoint, uint64_t group, const void *input,
                                void *output, size_t count, uint8_t type, uint8_t op,
                                SelvedgeRequest *request);

// Makes member i's block j member j's block i.
int32_t selvedge_all_to_all(SelvedgeEndpoint *endpoint, uint64_t group, const void *input,
                            void *output, size_t count, uint8_t type, SelvedgeRequest *request);

#ifdef __cplusplus
}
#endif

#endif
