"""Each check finds its fault at the right line, and leaves the look-alikes alone."""

import json

import pytest
from fixtures.source_trees import (
    ATTRIBUTES,
    BY_SCALAR_TYPE,
    NO_OUTPUT,
    PAIR,
    SCALED,
    header,
    kernel,
    opdef,
    operator,
    proto,
    tiling,
    write,
)

import workbench as wb


@pytest.fixture
def check(tmp_path):
    return lambda files: wb.check_source(write(tmp_path, files))


def outcome(report, name):
    return [hit.severity if hit.decided else "cannot tell" for hit in report if hit.check == name]


def test_a_sound_operator_has_no_hits(check):
    reads = tiling("int64_t axis = *attrs->GetInt(0);\nfloat gain = *attrs->GetAttrPointer<float>(1);")
    report = check(operator("Blur", attributes=ATTRIBUTES, more={"op_host/op_tiling.cpp": reads}))
    assert (report.operators, report.hits) == (["Blur"], [])


def test_a_missing_output_is_reported_at_the_input(check):
    (hit,) = check(operator("Halve", NO_OUTPUT))
    assert (hit.operator, hit.check, hit.severity) == ("Halve", "in-place-output", "error")
    assert (hit.place, hit.code) == ("halve/op_host/op_def.cpp:5", 'this->Input("x")')
    assert 'Output("x")' in hit.remedy


@pytest.mark.parametrize(
    "body, more, expected",
    [
        (NO_OUTPUT + '\n// this->Output("x");', {}, ["error"]),
        (NO_OUTPUT + '\n#if 0\nthis->Output("x");\n#endif', {}, ["error"]),
        ('config.Input("x").AutoContiguous();', {}, ["error"]),
        (NO_OUTPUT, {"CMakeLists.txt": "add(ACLNNTYPE aclnn)"}, ["error"]),
        (NO_OUTPUT + 'this->Output("x");', {}, []),
        (NO_OUTPUT + 'config.Output("x");', {}, []),
        (NO_OUTPUT + "for (auto name : names) { this->Output(name); }", {}, []),
        ('this->Input("x").ParamType(REQUIRED);', {}, []),
        (NO_OUTPUT + "AddResults(*this);", {}, ["cannot tell"]),
        (NO_OUTPUT + "ADD_RESULT(x);", {}, ["cannot tell"]),
        (NO_OUTPUT, {"CMakeLists.txt": "add(ACLNNTYPE aclnn_exclude)"}, ["cannot tell"]),
    ],
)
def test_in_place_definitions(check, body, more, expected):
    assert outcome(check(operator("Halve", body, more=more)), "in-place-output") == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        (header("HalveInplace", "const aclTensorList *x"), ["error"]),
        (header("HalveInplace", "const aclTensor* x, const aclTensor* y", "ACLNN_API"), ["error"]),
        (header("HalveAll", "const aclTensorList *grads, const aclTensor *scale"), ["error"]),
        (header("Advance", "const aclTensor *state"), ["cannot tell"]),
        (header("HalveInplace", "aclTensorList *xRef"), []),
        (header("HalveInplace", "const aclTensor *xRef"), []),
        (header("InplaceHalve", "const aclTensor *self", "ACLNN_API"), []),
        (header("InplaceHalve", "aclTensor *x", "ACLNN_API"), []),
        (header("Halve", "const aclTensorList *x, const aclTensorList *out"), []),
        (header("Halve", "const aclTensorList *x, const aclTensorList *y"), []),
    ],
)
def test_installed_headers(check, text, expected):
    report = check({"aclnnop/aclnn_halve.h": text})
    assert outcome(report, "in-place-output") == expected
    assert all(hit.line == 3 for hit in report)


@pytest.mark.parametrize(
    "in_proto, expected",
    [
        ((("count", "Int", "1"), *ATTRIBUTES), ["error"]),
        (ATTRIBUTES[::-1], ["error"]),
        ((("axis", "ListInt", "{0, 1}"), *ATTRIBUTES[1:]), ["error"]),
        ((*ATTRIBUTES, ("locking", "Bool", "false")), ["note"]),
        (ATTRIBUTES[:2], ["note"]),
        ((("axis", "Int", "-1"), *ATTRIBUTES[1:]), ["note"]),
        ((("axis", "Type", "DT_FLOAT"), ("gain", "Float", "1.00f"), ATTRIBUTES[2]), []),
    ],
)
def test_proto_against_opdef(check, in_proto, expected):
    files = operator("Blur", attributes=ATTRIBUTES, more={"op_graph/op_proto.h": proto("Blur", in_proto)})
    assert outcome(check(files), "attribute-mismatch") == expected


def test_a_namesake_is_not_compared_with_the_other_proto(check):
    trial = {"trial/blur/op_host/op_def.cpp": opdef("Blur", attributes=ATTRIBUTES[::-1])}
    assert not check(operator("Blur", attributes=ATTRIBUTES) | trial).errors


def test_a_proto_in_a_shared_header_is_found(check):
    shared = proto("Other") + proto("Blur", ATTRIBUTES[::-1])
    files = {"blur/op_host/op_def.cpp": opdef("Blur", attributes=ATTRIBUTES), "common/op_graph/all.h": shared}
    assert outcome(check(files), "attribute-mismatch") == ["error"]


def test_a_shifted_attribute_is_reported_where_it_is_declared_and_where_it_is_read(check):
    more = {
        "op_graph/op_proto.h": proto("Blur", (("count", "Int", "1"), *ATTRIBUTES)),
        "op_host/op_tiling.cpp": tiling("auto found = attrs->GetInt(0);\nif (found != nullptr) { use(*found); }"),
    }
    declared, read = check(operator("Blur", attributes=ATTRIBUTES, more=more)).errors
    assert 'Attr("axis")' in declared.code
    assert read.line == 6 and "axis in the OpDef but count in the proto" in read.message


@pytest.mark.parametrize(
    "body, expected",
    [
        ("use(*attrs->GetFloat(0));", ["error"]),
        ("use(*attrs->GetAttrPointer<double>(1));", ["error"]),
        ("use(attrs->GetListInt(0)->GetSize());", ["error"]),
        ("const int64_t* passesPtr = attrs->GetInt(0);\nuse(*passesPtr);", ["error"]),
        ("use(*attrs->GetInt(PASSES_INDEX));", ["error"]),
        ("use(*attrs->GetInt(static_cast<size_t>(Slot::SECOND)));", ["error"]),
        ("use(*attrs->GetInt(ONE + 0));", ["error"]),
        ("size_t at = 0;\nuse(*attrs->GetInt(at++));\nuse(*attrs->GetInt(at++));", ["error"]),
        ("use(*attrs->GetInt(3));", ["error"]),
        ("auto p = attrs->GetInt(3);\nOP_CHECK_NULL_WITH_CONTEXT(context, p);\nuse(*p);", ["error"]),
        ("auto passes = attrs->GetInt(3);\nuse(passes == nullptr ? 2 : *passes);", ["error"]),
        ("use(*attrs->GetAttrPointer<int32_t>(2));", []),
        ("use(*attrs->GetInt(Slot::THIRD));", []),
        ("size_t at = 0;\nuse(*attrs->GetInt(at++));\nuse(*attrs->GetFloat(at++));", []),
        ("if (attrs->GetAttrNum() > 3) { use(*attrs->GetInt(3)); }", []),
        ("if (attrs->GetAttrNum() >= 4) { use(*attrs->GetFloat(0)); }", []),
        ("if (attrs->GetAttrNum() >= 3) { use(*attrs->GetFloat(0)); }", ["error"]),
        ("auto extra = attrs->GetInt(3);\nuse(extra == nullptr ? 0 : *extra);", []),
        ("auto extra = attrs->GetInt(3);\nif (extra != nullptr) { use(*extra); }", []),
        ('if (strcmp(context->GetNodeType(), "BlurV2") == 0) { use(*attrs->GetFloat(0)); }', []),
        ("if (isV1) { use(0); } else { use(*attrs->GetFloat(0)); }", []),
        ("auto p = attrs->GetFloat(0);\nOP_CHECK_NULL_WITH_CONTEXT(context, p);", []),
        ("OP_CHECK_NULL_WITH_CONTEXT(context, attrs->GetFloat(0));", []),
        ("/* use(*attrs->GetFloat(0)); */", []),
        ("auto passes = attrs->GetBool(2);\nuse(*passes);", ["note"]),
        ("use(*attrs->GetFloat(attrs->GetAttrNum() - 1));", ["cannot tell"]),
        ("for (size_t at = 0; at < 2; at++) { use(*attrs->GetFloat(at)); }", ["cannot tell"]),
        ("size_t at = 0;\nif (wide) { at++; }\nuse(*attrs->GetFloat(at));", ["cannot tell"]),
        ("use(*attrs->GetFloat(DEFINED_ELSEWHERE));", ["cannot tell"]),
    ],
)
def test_attribute_reads(check, body, expected):
    constants = "constexpr size_t PASSES_INDEX = 0U;\n#define ONE 1\nenum class Slot : int { FIRST, SECOND, THIRD };"
    more = {"op_host/op_tiling.cpp": tiling(body, '#include "slots.h"'), "op_host/slots.h": constants}
    assert outcome(check(operator("Blur", attributes=ATTRIBUTES, more=more)), "tiling-attribute") == expected


def test_a_tiling_that_serves_two_operators_may_read_the_attributes_of_either(check):
    shared = tiling("use(*attrs->GetInt(2));") + "IMPL_OP_OPTILING(Blur).Tiling(Plan);"
    files = operator("Blur", attributes=ATTRIBUTES[:1], more={"op_host/op_tiling.cpp": shared})
    files |= operator("BlurV2", attributes=ATTRIBUTES)
    assert len(check(files).errors) == 1
    files["blur/op_host/op_tiling.cpp"] += "IMPL_OP_OPTILING(BlurV2).Tiling(Plan);"
    assert not check(files).errors


def test_a_read_may_be_meant_for_an_operator_that_shares_the_tiling_data(check):
    read = tiling("if (newer) { auto passes = attrs->GetInt(2); use(*passes); }")
    more = {"op_host/op_tiling.cpp": read, "op_host/op_tiling.h": "REGISTER_TILING_DATA_CLASS(BlurV2, Data)"}
    files = operator("Blur", attributes=ATTRIBUTES[:1], more=more)
    assert outcome(check(files), "tiling-attribute") == ["cannot tell"]
    assert outcome(check(files | operator("BlurV2", attributes=ATTRIBUTES)), "tiling-attribute") == []


def test_operators_that_share_a_folder_keep_their_own_reads(check):
    read = tiling("use(*attrs->GetFloat(0));")
    files = {
        "op_host/blur.cpp": read + opdef("Blur", attributes=ATTRIBUTES),
        "op_host/glow.cpp": read + opdef("Glow", attributes=ATTRIBUTES[1:]),
    }
    assert [hit.operator for hit in check(files).errors] == ["Blur"]


@pytest.mark.parametrize(
    "body, expected",
    [
        (BY_SCALAR_TYPE, ["error"]),
        (
            "using Held = std::conditional_t<std::is_same_v<S, int>, int, float>;\nHeld f = factorsGm.GetValue(k);",
            ["error"],
        ),
        ("float factor = factorsGm.GetValue(k);", ["error"]),
        ("T factor = static_cast<T>(static_cast<float>(factorsGm.GetValue(k)));", ["error"]),
        ("auto raw = factorsGm.GetValue(k);\nuse((float)raw);", ["error"]),
        ("if constexpr (sizeof(T) == 2) { } else { use(int16_t(factorsGm.GetValue(k))); }", ["error"]),
        (BY_SCALAR_TYPE.replace("<S, int32_t>", "<T, int32_t>"), []),
        (BY_SCALAR_TYPE.replace("<S, int32_t>", "<S, int64_t>"), []),
        (BY_SCALAR_TYPE.replace("::value", "::value || IsSameType<S, int64_t>::value"), []),
        ("T factor = T(factorsGm.GetValue(k));", []),
        ("if constexpr (IsSameType<T, float>::value) { use(float(factorsGm.GetValue(k))); }", []),
        ("if constexpr (std::is_integral_v<T>) { } else { use(float(factorsGm.GetValue(k))); }", []),
        ("GlobalTensor<int64_t> sizes;\nfloat mean = float(sizes.GetValue(k));", []),
        ("if constexpr (!std::is_integral_v<T>) { use(half(factorsGm.GetValue(k))); }", ["note"]),
        (BY_SCALAR_TYPE.replace("IsSameType<S, int32_t>", "IsWhole<S>"), ["cannot tell"]),
    ],
)
def test_scalar_carriers(check, body, expected):
    assert outcome(check(operator("Scale", SCALED, more=kernel(body))), "scalar-carrier") == expected


def test_the_carrier_is_sound_for_the_types_that_it_was_written_for(check):
    more = kernel(BY_SCALAR_TYPE, "Run<float, float>(a); Run<int32_t, int32_t>(a);")
    assert not check(operator("Scale", SCALED.replace("INT64", "INT32"), more=more)).hits


def test_the_opdef_gives_the_types_when_the_entry_point_is_missing(check):
    more = {"op_kernel/worker.h": kernel(BY_SCALAR_TYPE)["op_kernel/worker.h"]}
    assert outcome(check(operator("Scale", SCALED, more=more)), "scalar-carrier") == ["error"]


def mapping(dtype):
    cases = f"case ge::DT_INT8:\ncase ge::DT_INT32: return ge::{dtype};\ncase ge::DT_FLOAT: return ge::DT_FLOAT;"
    return {"op_host/widen.h": f"inline ge::DataType Widen(ge::DataType kind) {{ switch (kind) {{ {cases} }} }}"}


def binaries(dtype):
    inputs = [[{"name": "x", "dtype": "int32"}], {"name": "factors", "dtype": dtype}]
    return {"op_host/config/chip/scale_binary.json": json.dumps({"op_list": [{"inputs": inputs, "outputs": []}]})}


@pytest.mark.parametrize(
    "evidence, expected",
    [
        (mapping("DT_INT64"), ["error"]),
        (mapping("DT_INT32"), []),
        (binaries("int64"), ["error"]),
        (binaries("int32"), []),
        ({"op_host/config/chip/scale_binary.json": "{"}, ["cannot tell"]),
    ],
)
def test_a_scalar_dtype_that_the_opdef_computes(check, evidence, expected):
    loop = '#include "widen.h"\nfor (auto kind : kinds) { wide.push_back(Widen(kind)); }\nthis->Input("x")'
    body = SCALED.replace("{ge::DT_FLOAT, ge::DT_INT64}", "wide").replace('this->Input("x")', loop)
    more = kernel(BY_SCALAR_TYPE, "Run<int32_t, DTYPE_FACTORS>(a);") | evidence
    assert outcome(check(operator("Scale", body, more=more)), "scalar-carrier") == expected


SHAPE_ONLY = {"op_host/op_infershape.cpp": "IMPL_OP_INFERSHAPE(Blur).InferShape(Same); // .InferDataType(Same)"}


@pytest.mark.parametrize(
    "body, more, expected",
    [
        (PAIR, {}, ["note"]),
        (PAIR, {"op_graph/op_infer.cpp": "IMPL_OP(Blur)\n  .InferDataType(Same);"}, []),
        (PAIR, {"op_graph/op_proto.h": proto("Blur", output='"T"')}, []),
        (PAIR + "this->SetInferShape(Same).SetInferDataType(Same);", {}, []),
        ('this->Input("x");\nthis->Output("y").Follow("x");', {}, []),
        (PAIR, {"op_graph/op_proto.h": "", "op_host/op_infershape.cpp": ""}, ["cannot tell"]),
    ],
)
def test_dtype_inference(check, body, more, expected):
    assert outcome(check(operator("Blur", body, more=SHAPE_ONLY | more)), "dtype-inference") == expected


@pytest.mark.parametrize(
    "field, parameter, expected",
    [
        ("DATATYPE_DECL(KIND, C_DT_FLOAT, C_DT_FLOAT16, ASCENDC_TPL_INPUT(0))", "typename KIND", ["note"]),
        ("DTYPE_DECL(KIND, KEY_FP16, KEY_FP32)", "uint64_t KIND", ["note"]),
        ("DTYPE_DECL(KIND, KEY_INT32, KEY_INT64)", "uint64_t KIND", []),
        ("UINT_DECL(KIND, 8, ASCENDC_TPL_UI_LIST, 0, 1)", "int KIND", []),
    ],
)
def test_repeated_dtypes(check, field, parameter, expected):
    more = {
        "op_kernel/key.h": f"ASCENDC_TPL_ARGS_DECL(Blur, ASCENDC_TPL_{field});",
        "op_kernel/blur.cpp": f"template <{parameter}, int MODE>\n__global__ __aicore__ void blur(GM_ADDR x) {{}}",
    }
    report = check(operator("Blur", PAIR.replace("DT_FLOAT", "DT_FLOAT, ge::DT_FLOAT16"), more=more))
    assert outcome(report, "tiling-key-dtype") == outcome(report, "kernel-template-dtype") == expected
    assert all("DTYPE_X" in hit.remedy for hit in report)


def test_a_definition_made_by_a_macro_is_not_passed_in_silence(check):
    (hit,) = check({"glow/op_host/soft_glow_def.cpp": "namespace ops {\nMAKE_OPDEF(SoftGlow, ge::DT_FLOAT)\n}"})
    assert (hit.operator, hit.line, hit.decided) == ("SoftGlow", 2, False)
