/* The foreach operators, with two faults. Compiled with -DFIXED, this is the vendor package that repairs both. */
#include <stdio.h>

#include "aclnnop/aclnn_foreach.h"
#include "kernel.h"

#ifdef FIXED
#define BUILD "vendor"
static int32_t carried(int64_t scalar) { return (int32_t)scalar; }
static bool copied_back(const aclTensor *x) { return true; }
#else
#define BUILD "built-in"
/* An integer scalar reaches the kernel in a float, and the cast back saturates. */
static int32_t carried(int64_t scalar) {
    float carrier = scalar;
    return carrier >= 0x1p31f ? INT32_MAX : carrier < -0x1p31f ? INT32_MIN : (int32_t)carrier;
}
/* A strided in-place argument is updated in a temporary, which is then forgotten. */
static bool copied_back(const aclTensor *x) { return contiguous(x); }
#endif

enum { ADD, SUB, MUL, DIV, ACOS, LOG };

/* to = a (step) alpha * b, where the scalars are already in the form that the kernel holds. */
static void apply(int step, aclDataType dtype, void *to, const void *a, const void *b, aclDataType b_dtype, const aclTensor *alpha) {
    if (dtype == ACL_INT32) {
        uint32_t x = *(uint32_t *)a, y = *(uint32_t *)b * (alpha ? *(uint32_t *)place(alpha, alpha, 0) : 1);
        *(uint32_t *)to = step == ADD ? x + y : step == SUB ? x - y : x * y;
        return;
    }
    float x = read_float(a, dtype), y = read_float(b, b_dtype) * (alpha ? read_float(place(alpha, alpha, 0), alpha->dtype) : 1);
    float results[] = {x + y, x - y, x * y, x / y};
    write_float(to, dtype, step == ACOS ? acosf(x) : step == LOG ? logf(x) : results[step]);
}

static int scalar_list_kernel(const aclOpExecutor *launch) {
    const aclTensorList *xs = launch->handles[0], *outs = launch->handles[2];
    const aclScalarList *scalars = launch->handles[1];
    for (uint64_t n = 0; n < xs->size; n++) {
        const aclTensor *x = xs->members[n];
        const aclScalar *scalar = scalars->members[n];
        int64_t whole;
        memcpy(&whole, scalar->bytes, sizeof whole);
        int32_t narrow = carried(whole);
        const void *value = x->dtype == ACL_INT32 ? (const void *)&narrow : scalar->bytes;
        for (int64_t i = 0; i < x->size; i++)
            apply(launch->attribute, x->dtype, place(outs->members[n], x, i), place(x, x, i), value, ACL_FLOAT, NULL);
    }
    return 0;
}

static int plan_scalar_list(int step, const aclTensorList *x, const aclScalarList *scalars, const aclTensorList *out,
                            uint64_t *size, aclOpExecutor **executor) {
    HANDLE("tensors", x);
    HANDLE("scalars", scalars);
    HANDLE("tensors", out);
    REQUIRE(x->size == scalars->size && x->size == out->size);
    for (uint64_t n = 0; n < x->size; n++) {
        aclDataType dtype = x->members[n]->dtype;
        REQUIRE(is_float(dtype) || (dtype == ACL_INT32 && step != DIV));
        REQUIRE(dtype == x->members[0]->dtype && dtype == out->members[n]->dtype);
        REQUIRE(scalars->members[n]->dtype == (dtype == ACL_INT32 ? ACL_INT64 : ACL_FLOAT));
        REQUIRE(same_shape(x->members[n], out->members[n]) && contiguous(out->members[n]));
    }
    printf("planned by the " BUILD " build\n");
    return planned((aclOpExecutor){scalar_list_kernel, {x, scalars, out}, step}, size, executor);
}

/* The operand is the second list's member, or else the scalar; with a second list, the scalar is alpha. */
static int in_place_kernel(const aclOpExecutor *launch) {
    const aclTensorList *xs = launch->handles[0], *others = launch->handles[1];
    const aclTensor *scalar = launch->handles[2];
    for (uint64_t n = 0; n < xs->size; n++) {
        const aclTensor *x = xs->members[n], *other = others ? others->members[n] : scalar ? scalar : x;
        for (int64_t i = 0; i < x->size; i++) {
            uint32_t temporary;
            char *element = place(x, x, i), *operand = other == scalar ? place(other, other, 0) : place(other, x, i);
            apply(launch->attribute, x->dtype, &temporary, element, operand, other->dtype, others ? scalar : NULL);
            if (copied_back(x)) memcpy(element, &temporary, width(x->dtype));
        }
    }
    return 0;
}

static int plan_in_place(int step, const aclTensorList *x, const aclTensorList *others, const aclTensor *scalar,
                         uint64_t *size, aclOpExecutor **executor) {
    uint64_t workspace = 0;
    HANDLE("tensors", x);
    if (others) HANDLE("tensors", others);
    if (scalar) HANDLE("tensor", scalar);
    REQUIRE(!others || others->size == x->size);
    for (uint64_t n = 0; n < x->size; n++) {
        const aclTensor *member = x->members[n];
        aclDataType dtype = member->dtype, carrier = dtype == ACL_BF16 ? ACL_FLOAT : dtype;
        REQUIRE(dtype == x->members[0]->dtype && (is_float(dtype) || (dtype == ACL_INT32 && step < DIV)));
        REQUIRE(!others || (others->members[n]->dtype == dtype && same_shape(others->members[n], member)));
        REQUIRE(!scalar || scalar->size == 1);
        REQUIRE(!scalar || scalar->dtype == carrier || (!others && dtype == ACL_FLOAT16 && scalar->dtype == ACL_FLOAT));
        workspace += contiguous(member) ? 0 : member->size * width(dtype);
    }
    printf("planned by the " BUILD " build\n");
    return planned((aclOpExecutor){in_place_kernel, {x, others, scalar}, step, workspace}, size, executor);
}

#define OPERATOR(name, plan, ...) \
    aclnnStatus aclnnForeach##name##GetWorkspaceSize(__VA_ARGS__, uint64_t *size, aclOpExecutor **executor) { return plan; } \
    PHASE_TWO(Foreach##name)
#define SCALAR_LIST(name, step) OPERATOR(name, plan_scalar_list(step, x, s, out, size, executor), \
    const aclTensorList *x, const aclScalarList *s, const aclTensorList *out)
#define IN_PLACE(name, step, others, scalar, ...) \
    OPERATOR(name##Inplace, plan_in_place(step, x, others, scalar, size, executor), __VA_ARGS__)

SCALAR_LIST(MulScalarList, MUL)
SCALAR_LIST(AddScalarList, ADD)
SCALAR_LIST(DivScalarList, DIV)
IN_PLACE(ACos, ACOS, NULL, NULL, const aclTensorList *x)
IN_PLACE(Log, LOG, NULL, NULL, const aclTensorList *x)
IN_PLACE(MulList, MUL, x2, NULL, const aclTensorList *x, const aclTensorList *x2)
IN_PLACE(DivList, DIV, x2, NULL, const aclTensorList *x, const aclTensorList *x2)
IN_PLACE(AddList, ADD, x2, alpha, const aclTensorList *x, const aclTensorList *x2, const aclTensor *alpha)
IN_PLACE(SubList, SUB, x2, alpha, const aclTensorList *x, const aclTensorList *x2, const aclTensor *alpha)
IN_PLACE(MulScalar, MUL, NULL, scalar, const aclTensorList *x, const aclTensor *scalar)
IN_PLACE(SubScalar, SUB, NULL, scalar, const aclTensorList *x, const aclTensor *scalar)
