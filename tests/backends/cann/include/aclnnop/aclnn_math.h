#include "acl.h"

/* Not a declaration: aclnnStatus aclnnAddGetWorkspaceSize(int wrong, uint64_t *size, aclOpExecutor **executor); */
aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor* self, const aclTensor* other, const aclScalar* alpha,
                                     aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnInplaceAddGetWorkspaceSize(const aclTensor* selfRef, const aclTensor* other, const aclScalar* alpha,
                                            uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnReduceSumGetWorkspaceSize(const aclTensor *self, const aclIntArray *dims, // the last axis, only
                                           bool keepDims, aclDataType dtype, aclTensor *out, uint64_t *size,
                                           aclOpExecutor **exec);
aclnnStatus aclnnUnrulyGetWorkspaceSize(const aclTensor *x, aclTensor *yOut, const aclTensor *biasOptional, char *how,
                                        double weight, int8_t level, float ratio, uint64_t *workspaceSize,
                                        aclOpExecutor **executor);
