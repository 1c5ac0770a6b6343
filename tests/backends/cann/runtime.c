/* The runtime: the ledger, memory, one stream whose work waits for the synchronize, and events. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "acl.h"

typedef struct { const char *kind; char *start; size_t bytes; } Entry;
typedef struct { aclOpExecutor launch; double *event; } Work;

enum { CAPACITY = 4096 };
static Entry live[CAPACITY];
static Work queue[CAPACITY];
static int entries, queued, issued;
static bool initialised, device_set, faulted;
static char message[256], last_message[256];

static void record(const char *what, const char *detail) {
    const char *path = getenv("FIXTURE_LEDGER");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s: %s\n", what, detail);
    fclose(file);
}

int fail(int code, const char *text) {
    snprintf(message, sizeof message, "%s", text);
    return code;
}

int breach(const char *rule) {
    record("breach", rule);
    return fail(BAD_PARAMETER, rule);
}

void *ledger_new(const char *kind, size_t bytes) {
    if (entries == CAPACITY) return breach("too many live handles"), NULL;
    live[entries] = (Entry){kind, memset(malloc(bytes), 0xCD, bytes), bytes};
    issued++;
    return live[entries++].start;
}

static Entry *find(const char *kind, const void *handle) {
    for (int i = 0; i < entries; i++)
        if (live[i].start == handle && !strcmp(live[i].kind, kind)) return &live[i];
    return NULL;
}

bool ledger_has(const char *kind, const void *handle) { return find(kind, handle); }

int ledger_free(const char *kind, const void *handle) {
    Entry *entry = find(kind, handle);
    if (!entry) return breach("freed twice, or never created");
    if (queued && strcmp(kind, "executor")) return breach("freed before the synchronize");
    free(entry->start);
    *entry = live[--entries];
    return 0;
}

bool on_device(const void *start, size_t bytes) {
    const char *first = start;
    for (Entry *entry = live; entry < live + entries; entry++)
        if (!strcmp(entry->kind, "memory") && first >= entry->start && first + bytes <= entry->start + entry->bytes)
            return true;
    return false;
}

int aclInit(const char *config) {
    if (initialised) return 100002;
    initialised = true;
    return 0;
}

int aclFinalize(void) {
    char count[32];
    for (int i = 0; i < entries; i++) record("leak", live[i].kind);
    if (device_set) breach("finalised before the device was reset");
    snprintf(count, sizeof count, "%d", issued);
    record("handles", count);
    initialised = false;
    return 0;
}

const char *aclGetRecentErrMsg(void) {
    strcpy(last_message, message);
    message[0] = 0;
    return last_message[0] ? last_message : NULL;
}

const char *aclrtGetSocName(void) { return "test fixture"; }

int aclrtSetDevice(int32_t id) {
    if (!initialised) return breach("a device was set before aclInit");
    device_set = id == 0;
    return device_set ? 0 : 107001;
}

int aclrtResetDevice(int32_t id) { return device_set = false; }

static int hand_out(void **handle, const char *kind, size_t bytes) {
    if (!device_set) return breach("no device is set");
    return (*handle = ledger_new(kind, bytes)) ? 0 : 207001;
}

int aclrtCreateStream(aclrtStream *stream) { return hand_out(stream, "stream", 1); }
int aclrtDestroyStream(aclrtStream stream) { return ledger_free("stream", stream); }
int aclrtCreateEvent(void **event) { return hand_out(event, "event", sizeof(double)); }
int aclrtDestroyEvent(void *event) { return ledger_free("event", event); }
int aclrtFree(void *memory) { return ledger_free("memory", memory); }

int aclrtMalloc(void **memory, size_t bytes, int policy) {
    if (bytes > 64 << 20) return fail(207001, "the fixture has 64 MiB");
    return bytes ? hand_out(memory, "memory", bytes) : breach("an allocation of size 0");
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind) {
    if (bytes > room || on_device(to, bytes) != (kind == 1) || on_device(from, bytes) != (kind == 2))
        return breach("a copy of the wrong kind or size");
    memcpy(to, from, bytes);
    return 0;
}

int enqueue(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream) {
    if (!ledger_has("executor", executor)) return breach("an executor was reused");
    if (!ledger_has("stream", stream)) return breach("not a stream");
    if (size != executor->workspace || (size ? !on_device(workspace, size) : workspace != NULL))
        return breach("the workspace is not what phase one asked for");
    if (size >= 8 && !memcmp(workspace, "\xCD\xCD\xCD\xCD\xCD\xCD\xCD\xCD", 8)) breach("the workspace was not prefilled");
    queue[queued++] = (Work){*executor, NULL};
    return ledger_free("executor", executor);
}

int aclrtRecordEvent(void *event, aclrtStream stream) {
    if (!ledger_has("event", event) || !ledger_has("stream", stream)) return breach("not an event and a stream");
    queue[queued++] = (Work){.event = event};
    return 0;
}

int aclrtSynchronizeStream(aclrtStream stream) {
    for (Work *work = queue; work < queue + queued; work++) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (work->event) *work->event = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
        else faulted = faulted || work->launch.kernel(&work->launch);
    }
    queued = 0;
    /* As on a device, a fault stays with the context. */
    return faulted ? fail(VECTOR_CORE_EXCEPTION, "the kernel faulted") : 0;
}

int aclrtEventElapsedTime(float *milliseconds, double *start, double *end) {
    if (queued) return breach("events were read before the synchronize");
    *milliseconds = *end - *start;
    return 0;
}
