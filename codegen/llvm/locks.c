#include "codegen/llvm/locks.h"

#include <pthread.h>

static pthread_once_t creation = PTHREAD_ONCE_INIT;
static pthread_mutex_t locks[BL_LOCK_COUNT];

static void lock_all(void) {
    for (int name = 0; name < BL_LOCK_COUNT; name++)
        pthread_mutex_lock(&locks[name]);
}

static void unlock_all(void) {
    for (int name = 0; name < BL_LOCK_COUNT; name++)
        pthread_mutex_unlock(&locks[name]);
}

static void create_locks(void) {
    for (int name = 0; name < BL_LOCK_COUNT; name++)
        pthread_mutex_init(&locks[name], NULL);
    pthread_atfork(lock_all, unlock_all, unlock_all);
}

void bl_lock(bl_lock_name name) {
    pthread_once(&creation, create_locks);
    pthread_mutex_lock(&locks[name]);
}

void bl_unlock(bl_lock_name name) {
    pthread_mutex_unlock(&locks[name]);
}
