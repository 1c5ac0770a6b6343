"""`and`, `or` and `not` on blocks. The compiler applies them to each lane; the interpreter takes a block as true."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


class WithTensorLogic(interpreter.ASTTransformer):
    """Turns them into calls of `logic`, through the one name that the interpreter gives every kernel."""

    def visit_BoolOp(self, node: Any) -> ast.AST:
        return self._call(node, node.values)

    def visit_UnaryOp(self, node: Any) -> ast.AST:
        return self._call(node, [node.operand]) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def _call(self, node: Any, operands: list[ast.expr]) -> ast.AST:
        function = ast.Attribute(ast.Name("interpreter_semantic", ast.Load()), "logic", ast.Load())
        nothing = ast.arguments([], [], None, [], [], None, [])
        delayed = [ast.Lambda(nothing, self.visit(operand)) for operand in operands]
        return ast.copy_location(ast.Call(function, [ast.Constant(type(node.op).__name__), *delayed], []), node)


def logic(operator: str, first: Callable[[], Any], *others: Callable[[], Any]) -> Any:
    value = first()
    if operator == "Not":
        return value == 0 if isinstance(value, tl.tensor) else not value
    if not others:
        return value
    if not isinstance(value, tl.tensor):
        return logic(operator, *others) if bool(value) == (operator == "And") else value
    semantic = interpreter.interpreter_semantic
    combine = semantic.logical_and if operator == "And" else semantic.logical_or
    return combine(value, semantic.to_tensor(logic(operator, *others)))
