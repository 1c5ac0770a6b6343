/* Argument objects. Destroying a list destroys its members. */
#include <string.h>

#include "acl.h"

size_t width(aclDataType dtype) {
    static const char bytes[41] = {4, 2, 1, 4, 1, 0, 2, 2, 4, 8, 8, 8, 1, [ACL_BF16] = 2, [35] = 1, 1, 1};
    return bytes[dtype];
}

aclTensor *aclCreateTensor(const int64_t *shape, uint64_t rank, aclDataType dtype, const int64_t *strides, int64_t offset,
                           int format, const int64_t *storage_shape, uint64_t storage_rank, void *data) {
    if (rank > MAX_RANK) return fail(PARAM_INVALID, "more than 8 axes"), NULL;
    aclTensor view = {.rank = rank, .offset = offset, .size = 1, .dtype = dtype, .data = data};
    int64_t last = offset, storage = 1;
    for (uint64_t axis = 0; axis < storage_rank; axis++) storage *= storage_shape[axis];
    for (int axis = rank - 1; axis >= 0; axis--) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = strides ? strides[axis] : view.size;
        view.size *= shape[axis];
        last += (shape[axis] - 1) * view.strides[axis];
    }
    if (format != 2) breach("the format is not ND");
    if (view.size && (last >= storage || !on_device(data, storage * width(dtype)))) breach("a view outside its storage");
    return memcpy(ledger_new("tensor", sizeof view), &view, sizeof view);
}

aclScalar *aclCreateScalar(void *value, aclDataType dtype) {
    if (on_device(value, 1)) breach("a scalar in device memory");
    aclScalar *scalar = ledger_new("scalar", sizeof *scalar);
    scalar->dtype = dtype;
    memcpy(scalar->bytes, value, width(dtype));
    return scalar;
}

/* The three kinds of list have one layout: a count, then members of 8 bytes. */
static void *new_list(const char *kind, const void *members, uint64_t size) {
    if (size > MAX_MEMBERS) return fail(PARAM_INVALID, "more than 50 members"), NULL;
    aclIntArray *list = ledger_new(kind, sizeof *list);
    list->size = size;
    memcpy(list->values, members, size * 8);
    return list;
}

static int free_list(const char *kind, const char *member_kind, const aclTensorList *list) {
    for (uint64_t i = 0; ledger_has(kind, list) && i < list->size; i++) ledger_free(member_kind, list->members[i]);
    return ledger_free(kind, list);
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t size) { return new_list("array", values, size); }
aclTensorList *aclCreateTensorList(const aclTensor *const *members, uint64_t size) { return new_list("tensors", members, size); }
aclScalarList *aclCreateScalarList(const aclScalar *const *members, uint64_t size) { return new_list("scalars", members, size); }

aclnnStatus aclDestroyTensor(const aclTensor *tensor) { return tensor ? ledger_free("tensor", tensor) : 0; }
aclnnStatus aclDestroyScalar(const aclScalar *scalar) { return scalar ? ledger_free("scalar", scalar) : 0; }
aclnnStatus aclDestroyIntArray(const aclIntArray *array) { return array ? ledger_free("array", array) : 0; }
aclnnStatus aclDestroyTensorList(const aclTensorList *list) { return list ? free_list("tensors", "tensor", list) : 0; }
aclnnStatus aclDestroyScalarList(const aclScalarList *list) { return list ? free_list("scalars", "scalar", (const void *)list) : 0; }
