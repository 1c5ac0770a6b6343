/* A test fixture with CANN's ABI. It is not a device: its memory is malloc's, and its kernels are C loops. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int32_t aclnnStatus;
typedef void *aclrtStream;
typedef enum { ACL_FLOAT = 0, ACL_FLOAT16 = 1, ACL_INT32 = 3, ACL_INT64 = 9, ACL_DOUBLE = 11, ACL_BF16 = 27 } aclDataType;
enum { BAD_PARAMETER = 107000, PARAM_NULLPTR = 161001, PARAM_INVALID = 161002, VECTOR_CORE_EXCEPTION = 507035 };
enum { MAX_RANK = 8, MAX_MEMBERS = 50 };

typedef struct { int64_t rank, shape[MAX_RANK], strides[MAX_RANK], offset, size; aclDataType dtype; char *data; } aclTensor;
typedef struct { aclDataType dtype; char bytes[8]; } aclScalar;
typedef struct { uint64_t size; int64_t values[MAX_MEMBERS]; } aclIntArray;
typedef struct { uint64_t size; const aclTensor *members[MAX_MEMBERS]; } aclTensorList;
typedef struct { uint64_t size; const aclScalar *members[MAX_MEMBERS]; } aclScalarList;

/* A planned launch. It points at the caller's handles, so they must outlive the synchronize. */
typedef struct aclOpExecutor {
    int (*kernel)(const struct aclOpExecutor *);
    const void *handles[3];
    int64_t attribute;
    uint64_t workspace;
} aclOpExecutor;

/* The ledger of everything that is handed out. Breaches of the rules go to the file named by FIXTURE_LEDGER. */
void *ledger_new(const char *kind, size_t bytes);
bool ledger_has(const char *kind, const void *handle);
int ledger_free(const char *kind, const void *handle);
bool on_device(const void *start, size_t bytes);
int breach(const char *rule);
int fail(int code, const char *message);
int enqueue(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream);
size_t width(aclDataType dtype);
