"""Small invented operators, laid out as a CANN operator library lays them out."""

ATTRIBUTES = (("axis", "Int", "0"), ("gain", "Float", "1.0"), ("passes", "Int", "2"))
PAIR = 'this->Input("x").DataType({ge::DT_FLOAT}).AutoContiguous();\nthis->Output("y").DataType({ge::DT_FLOAT});'
NO_OUTPUT = 'this->Input("x")\n    .ParamType(DYNAMIC)\n    .AutoContiguous();'
SCALED = """
std::vector<ge::DataType> kinds = {ge::DT_FLOAT, ge::DT_INT32};
this->Input("x").DataType(kinds);
this->Input("factors").ScalarList().DataType({ge::DT_FLOAT, ge::DT_INT64});
this->Output("y").DataType(kinds);
"""
BY_SCALAR_TYPE = """
using Held = typename Conditional<IsSameType<S, int32_t>::value, int32_t, float>::type;
Held factor = Held(factorsGm.GetValue(k));
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def opdef(name, body=PAIR, attributes=()):
    declared = "".join(f'this->Attr("{a}").AttrType(OPTIONAL).{kind}({value});\n' for a, kind, value in attributes)
    head = (
        f"namespace ops {{\nclass {name} : public OpDef {{\npublic:\nexplicit {name}(const char* name) : OpDef(name) {{"
    )
    return f"{head}\n{body}\n{declared}}}\n}};\nOP_ADD({name});\n}}\n"


def proto(name, attributes=(), output="TensorType({DT_FLOAT})"):
    declared = "".join(f"    .ATTR({a}, {kind}, {value})\n" for a, kind, value in attributes)
    arguments = f"    .INPUT(x, TensorType({{DT_FLOAT, DT_INT32}}))\n    .OUTPUT(y, {output})\n"
    return f"REG_OP({name})\n{arguments}{declared}    .OP_END_FACTORY_REG({name})\n"


def tiling(body, before=""):
    start = "static ge::graphStatus Plan(gert::TilingContext* context)\n{\nauto attrs = context->GetAttrs();"
    return f"{before}\nnamespace optiling {{\n{start}\n{body}\nreturn ge::GRAPH_SUCCESS;\n}}\n}}\n"


def kernel(body, uses="Run<float, float>(a); Run<int32_t, int64_t>(a);"):
    worker = (
        f"class Worker {{\npublic:\n__aicore__ inline void Step(int k) {{\n{body}\n}}\nGlobalTensor<S> factorsGm;\n}};"
    )
    run = "__aicore__ inline void Run(GM_ADDR a) { Worker<T, S> worker; worker.Step(0); }"
    template = "template <typename T, typename S>"
    entry = f'#include "worker.h"\n{template}\n{run}\nextern "C" __global__ __aicore__ void go(GM_ADDR a) {{ {uses} }}'
    return {"op_kernel/worker.h": f"{template}\n{worker}\n", "op_kernel/go.cpp": entry}


def operator(name, body=PAIR, attributes=(), more=None, folder=None):
    """A sound operator, unless the arguments make it otherwise. `more` adds or replaces files."""
    files = {
        "op_host/op_def.cpp": opdef(name, body, attributes),
        "op_graph/op_proto.h": proto(name, attributes),
        "op_host/op_infershape.cpp": f"IMPL_OP_INFERSHAPE({name}).InferShape(Same).InferDataType(Same);",
    }
    return {f"{folder or name.lower()}/{path}": text for path, text in (files | (more or {})).items()}


def header(name, parameters, mark='__attribute__((visibility("default")))'):
    closing = "uint64_t *workspaceSize,\n    aclOpExecutor **executor"
    function = f"aclnn{name}GetWorkspaceSize"
    return f"/* {function} */\n{mark}\naclnnStatus {function}(\n{parameters}, {closing});\n"
