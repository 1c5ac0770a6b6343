#include "acl.h"

aclnnStatus aclnnForeachMulScalarListGetWorkspaceSize(
    const aclTensorList *x, const aclScalarList *scalars, const aclTensorList *out,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachAddScalarListGetWorkspaceSize(
    const aclTensorList *x, const aclScalarList *scalars, const aclTensorList *out,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachDivScalarListGetWorkspaceSize(
    const aclTensorList *x, const aclScalarList *scalars, const aclTensorList *out,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachACosInplaceGetWorkspaceSize(
    const aclTensorList *x,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachLogInplaceGetWorkspaceSize(
    const aclTensorList *x,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachMulListInplaceGetWorkspaceSize(
    const aclTensorList *x1, const aclTensorList *x2,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachDivListInplaceGetWorkspaceSize(
    const aclTensorList *x1, const aclTensorList *x2,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachAddListInplaceGetWorkspaceSize(
    const aclTensorList *x1, const aclTensorList *x2, const aclTensor *alpha,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachSubListInplaceGetWorkspaceSize(
    const aclTensorList *x1, const aclTensorList *x2, const aclTensor *alpha,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachMulScalarInplaceGetWorkspaceSize(
    const aclTensorList *x, const aclTensor *scalar,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnForeachSubScalarInplaceGetWorkspaceSize(
    const aclTensorList *x, const aclTensor *scalar,
    uint64_t *workspaceSize, aclOpExecutor **executor);
