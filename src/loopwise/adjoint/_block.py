"""The one kind of block."""

from collections.abc import Collection, Sequence
from typing import Any

from pyadjoint import AdjFloat, Block, no_annotations

from loopwise.adjoint import _values as values
from loopwise.adjoint._array import Array, plain
from loopwise.adjoint._calls import ByPosition, Call


class CallBlock(Block):  # type: ignore[misc]
    """One call. Its dependencies are the taped arguments, once for each time they were passed.

    Each pass is one run of a program, in a `prepare` hook, whose parts are then handed out.
    """

    def __init__(
        self, name: str, call: Call, arguments: Sequence[Any], left_out: Collection[int], tag: Any
    ) -> None:
        super().__init__(ad_block_tag=tag)
        self._name, self._call, self._left_out = name, call, left_out
        for argument in arguments:
            self.add_dependency(argument)

    def __str__(self) -> str:
        return self._name

    @no_annotations  # type: ignore[untyped-decorator]
    def recompute(self, markings: bool = False) -> None:
        # pyadjoint's own would skip every output as soon as one of them is a control.
        outputs = self.get_outputs()
        if any(
            not out.is_control and (out.is_control_dependent or not markings) for out in outputs
        ):
            found = self._call.run([plain(each.saved_output) for each in self.get_dependencies()])
            for variable, value in zip(outputs, found, strict=True):
                variable.checkpoint = self._as(variable, value)

    def prepare_evaluate_tlm(self, inputs: Any, tlm_inputs: Any, relevant_outputs: Any) -> Any:
        changes = self._changes()
        found = self._call.tangents([*map(plain, inputs)], changes) if changes else {}
        # Even integers get one, since pyadjoint fails on a functional that no tangent reaches.
        pairs = enumerate(self._call.outputs)
        return {n: found[n] if n in found else values.zeros_like(output) for n, output in pairs}

    def prepare_evaluate_adj(self, inputs: Any, adj_inputs: Any, relevant_dependencies: Any) -> Any:
        wanted, weights = self._wanted(relevant_dependencies), self._weights(adj_inputs)
        if not (wanted and weights):
            return {}
        return self._call.gradients([*map(plain, inputs)], wanted, weights)

    def prepare_evaluate_hessian(
        self, inputs: Any, hessian_inputs: Any, adj_inputs: Any, relevant_dependencies: Any
    ) -> Any:
        wanted, weights = self._wanted(relevant_dependencies), self._weights(adj_inputs)
        if not (wanted and (weight_changes := self._weights(hessian_inputs))):
            return {}
        if weight_changes.keys() - weights.keys():
            raise RuntimeError("a Hessian needs the adjoint values; call derivative() first")
        return self._call.gradient_tangents(
            [*map(plain, inputs)], wanted, weights, self._changes(), weight_changes
        )

    def _component(self, *given: Any) -> Any:
        *_, variable, number, prepared = given
        return self._as(variable, prepared[number]) if number in prepared else None

    evaluate_tlm_component = evaluate_adj_component = _component

    def evaluate_hessian_component(self, *given: Any) -> Any:
        *_, variable, number, _, prepared = given
        return self._component(variable, number, prepared)

    def _as(self, variable: Any, value: Any) -> Any:
        """In the form of what the variable held when it was recorded."""
        if isinstance(variable.output, Array):
            return Array(variable.output._like(value, f"a result of {self._name}"))
        return AdjFloat(float(values.to_numpy(value)))

    def _weights(self, given: Sequence[Any]) -> ByPosition:
        pairs = enumerate(zip(given, self._call.outputs, strict=True))
        return {n: plain(x) for n, (x, out) in pairs if x is not None and values.is_float(out)}

    def _changes(self) -> ByPosition:
        pairs = enumerate(self.get_dependencies())
        moving = [(n, variable) for n, variable in pairs if variable.tlm_value is not None]
        return {n: plain(each.tlm_value) for n, each in moving if self._has_derivative(n, True)}

    def _wanted(self, relevant: Sequence[tuple[int, Any]]) -> list[int]:
        return [n for n, each in relevant if self._has_derivative(n, each.is_control_dependent)]

    def _has_derivative(self, number: int, is_needed: bool) -> bool:
        variable = self.get_dependencies()[number]
        if isinstance(variable.output, Array) and not values.is_float(plain(variable.output)):
            tangent = 0 if variable.tlm_value is None else plain(variable.tlm_value)
            if variable.is_control or values.to_numpy(tangent).any():
                raise TypeError("a control that holds no floats has no derivative")
            return False
        if number in self._left_out and is_needed:
            raise ValueError(
                f"argnums leaves out an argument of {self._name} that depends on a control; "
                "add it to argnums, or pass its plain value to make it a constant"
            )
        return number not in self._left_out
