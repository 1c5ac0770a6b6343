/* Sound operators that take the other kinds of argument, and one that misbehaves on request. */
#include <unistd.h>

#include "aclnnop/aclnn_math.h"
#include "kernel.h"

static float element(const aclTensor *tensor, const aclTensor *like, int64_t index) {
    return read_float(place(tensor, like, index), tensor->dtype);
}

static int add_kernel(const aclOpExecutor *launch) {
    const aclTensor *self = launch->handles[0], *other = launch->handles[1], *out = launch->handles[2];
    float alpha = read_float(&launch->attribute, ACL_FLOAT);
    for (int64_t i = 0; i < out->size; i++)
        write_float(place(out, out, i), out->dtype, element(self, out, i) + alpha * element(other, out, i));
    return 0;
}

aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor *self, const aclTensor *other, const aclScalar *alpha, aclTensor *out,
                                     uint64_t *size, aclOpExecutor **executor) {
    HANDLE("tensor", self);
    HANDLE("tensor", other);
    HANDLE("scalar", alpha);
    HANDLE("tensor", out);
    REQUIRE(is_float(self->dtype) && is_float(other->dtype) && is_float(out->dtype));
    REQUIRE(self->rank <= out->rank && other->rank <= out->rank);
    aclOpExecutor launch = {add_kernel, {self, other, out}};
    write_float(&launch.attribute, ACL_FLOAT, read_float(alpha->bytes, alpha->dtype));
    return planned(launch, size, executor);
}
PHASE_TWO(Add)

aclnnStatus aclnnInplaceAddGetWorkspaceSize(const aclTensor *selfRef, const aclTensor *other, const aclScalar *alpha,
                                            uint64_t *size, aclOpExecutor **executor) {
    return aclnnAddGetWorkspaceSize(selfRef, other, alpha, (aclTensor *)selfRef, size, executor);
}
PHASE_TWO(InplaceAdd)

static int row_sum_kernel(const aclOpExecutor *launch) {
    const aclTensor *self = launch->handles[0], *out = launch->handles[1];
    for (int64_t row = 0, length = self->shape[self->rank - 1]; row < out->size; row++) {
        float total = 0;
        for (int64_t i = 0; i < length; i++) total += element(self, self, row * length + i);
        write_float(place(out, out, row), out->dtype, total);
    }
    return 0;
}

aclnnStatus aclnnReduceSumGetWorkspaceSize(const aclTensor *self, const aclIntArray *dims, bool keepDims, aclDataType dtype,
                                           aclTensor *out, uint64_t *size, aclOpExecutor **executor) {
    HANDLE("tensor", self);
    HANDLE("array", dims);
    HANDLE("tensor", out);
    REQUIRE(dims->size == 1 && (dims->values[0] == -1 || dims->values[0] == self->rank - 1));
    REQUIRE(is_float(self->dtype) && dtype == out->dtype && out->rank == self->rank - !keepDims);
    return planned((aclOpExecutor){row_sum_kernel, {self, out}, .workspace = 512}, size, executor);
}
PHASE_TWO(ReduceSum)

static int unruly_kernel(const aclOpExecutor *launch) {
    const aclTensor *x = launch->handles[0], *y = launch->handles[1];
    for (int64_t i = 0; i < y->size; i++) write_float(place(y, y, i), y->dtype, element(x, y, i));
    switch (launch->attribute) {
    case 'o': memset(place(y, y, y->size - 1) + width(y->dtype), 0, 12); break;
    case 'i': write_float(place(x, x, 0), x->dtype, -777); break;
    case 's': *(volatile int *)NULL = 1; break;
    case 'h': sleep(600); break;
    }
    return launch->attribute == 'f';
}

/* Copies x, and then: overrun, input (overwrites it), segfault, hang or fault. */
aclnnStatus aclnnUnrulyGetWorkspaceSize(const aclTensor *x, aclTensor *yOut, const aclTensor *biasOptional, char *how,
                                        double weight, int8_t level, float ratio, uint64_t *size, aclOpExecutor **executor) {
    REQUIRE(biasOptional == NULL && weight == 0.1 && level == -3 && ratio == 0.5f);
    return planned((aclOpExecutor){unruly_kernel, {x, yOut}, how[0]}, size, executor);
}
PHASE_TWO(Unruly)
