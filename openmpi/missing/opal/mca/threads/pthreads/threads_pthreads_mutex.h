/* Open MPI 5.0's headers include this file and its neighbour, but it installs neither. These stand
 * in where they are absent. They only map Open MPI's names for locks onto POSIX's, and
 * `check_build` compares the size of the result with the running library's. */
#pragma once

#include <pthread.h>

#include "opal/class/opal_object.h"
#include "opal/constants.h"
#include "opal/util/output.h"

#define opal_thread_internal_mutex_t pthread_mutex_t
#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock(lock) (pthread_mutex_trylock(lock) != 0)
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
/* Headers ask only for plain locks. */
#define opal_thread_internal_mutex_init(lock, is_recursive) pthread_mutex_init(lock, NULL)

#define opal_thread_internal_cond_t pthread_cond_t
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy
