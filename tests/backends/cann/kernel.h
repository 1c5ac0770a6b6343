/* What the kernels share: addressing, conversions and the two phases. */
#include <math.h>
#include <string.h>

#include "acl.h"

#define REQUIRE(condition) if (!(condition)) return fail(PARAM_INVALID, "failed check: " #condition)
#define HANDLE(kind, handle) if (!ledger_has(kind, handle)) return breach(#handle " is not a live handle of kind " kind)
#define PHASE_TWO(name) \
    aclnnStatus aclnn##name(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream) { \
        return enqueue(workspace, size, executor, stream); \
    }

static inline int planned(aclOpExecutor launch, uint64_t *size, aclOpExecutor **executor) {
    *executor = memcpy(ledger_new("executor", sizeof launch), &launch, sizeof launch);
    *size = launch.workspace;
    return 0;
}

/* Element `index` of a tensor with the shape of `like`, to which `tensor` is broadcast. */
static inline char *place(const aclTensor *tensor, const aclTensor *like, int64_t index) {
    int64_t element = tensor->offset;
    for (int axis = tensor->rank - 1, other = like->rank - 1; axis >= 0; index /= like->shape[other--], axis--)
        element += tensor->shape[axis] > 1 ? index % like->shape[other] * tensor->strides[axis] : 0;
    return tensor->data + element * (int64_t)width(tensor->dtype);
}

static inline bool contiguous(const aclTensor *tensor) {
    int64_t step = 1;
    for (int axis = tensor->rank - 1; axis >= 0; step *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != step) return false;
    return true;
}

static inline bool same_shape(const aclTensor *a, const aclTensor *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, a->rank * sizeof *a->shape);
}

static inline bool is_float(aclDataType dtype) { return dtype == ACL_FLOAT || dtype == ACL_FLOAT16 || dtype == ACL_BF16; }

static inline float read_float(const void *from, aclDataType dtype) {
    union { uint32_t bits; float value; } wide;
    switch (dtype) {
    case ACL_FLOAT16: return *(const _Float16 *)from;
    case ACL_BF16: return wide.bits = (uint32_t)*(const uint16_t *)from << 16, wide.value;
    case ACL_DOUBLE: return *(const double *)from;
    case ACL_INT64: return *(const int64_t *)from;
    default: return *(const float *)from;
    }
}

static inline void write_float(void *to, aclDataType dtype, float value) {
    union { float value; uint32_t bits; } wide = {value};
    if (dtype == ACL_FLOAT16) *(_Float16 *)to = value;
    else if (dtype == ACL_BF16) *(uint16_t *)to = isnan(value) ? 0x7FC0 : (wide.bits + 0x7FFF + (wide.bits >> 16 & 1)) >> 16;
    else *(float *)to = value;
}
