"""A model as a compiled function."""

import dataclasses
import functools
import os
from collections import ChainMap
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import onnx

from loopwise._api.cores import Whole
from loopwise._api.function import Function
from loopwise._api.results import localised
from loopwise._backends import python
from loopwise._errors import Location
from loopwise._ir.types import Type
from loopwise._syntax.objects import StandIn
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import blame
from loopwise._trace.values import shape_of
from loopwise._trees import flatten
from loopwise.onnx._load import versions
from loopwise.onnx._load.batching import on_any_rows
from loopwise.onnx._load.graphs import Reader, require_supported
from loopwise.onnx._load.inputs import as_tensor, declared_inputs, static_names
from loopwise.onnx._load.interpreter import Interpreter, MismatchError
from loopwise.onnx._load.reading import read_model
from loopwise.onnx._operators.constants import starting_from


def load(path_or_model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> "LoadedFunction":
    """Return an ONNX model as a compiled function of its inputs.

    It takes them by position or by name, and returns one output alone, or several as a tuple. An
    input may have any batch dimensions in place of its first, as long as the model treats its rows
    apart. The dict `f.weights` holds the float initializers, and the keyword `weights=` replaces
    any of them for one call, which is how to differentiate in them.

    A damaged model raises `ValueError`, and an unsupported one `NotImplementedError`.

    Examples
    --------
    >>> import onnx.parser, loopwise as lw, loopwise.onnx
    >>> f = loopwise.onnx.load(onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 20]>
    ...     law (double[1] strain) => (double[1] stress) <double modulus = {3}> {
    ...         stress = Mul(modulus, strain)
    ...     }'''))
    >>> f([1.0, 2.0])
    array([3., 6.])
    >>> float(lw.grad(lambda w: f([1.0, 2.0], weights=w).sum())(f.weights)["modulus"])
    3.0
    """
    proto, folder = read_model(path_or_model)
    return LoadedFunction(_Model(proto, Reader(proto.functions, folder)))


class LoadedFunction(Function):
    def __init__(self, model: "_Model") -> None:
        super().__init__(model, shared=model.shared, _cores=Whole())
        self._model = model

    @property
    def weights(self) -> dict[str, Any]:
        """The float initializers, by their names in the model. Later calls see changes to it."""
        return self._model.weights

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._original or self._derived_from:
            return super().__reduce__()
        return LoadedFunction, (self._model,)


class _Model(StandIn):
    """The Python function of a model."""

    def __init__(self, proto: onnx.ModelProto, reader: Reader) -> None:
        graph = reader.model(proto)
        if outdated := versions.outdated(reader.standard):
            proto, reader = versions.converted(proto, outdated), Reader()
            graph = reader.model(proto)
        require_supported(reader.standard)
        self._inputs = declared_inputs(
            x for x in proto.graph.input if x.name not in graph.constants
        )
        fixed = static_names(graph, through_nodes=True, memo={})
        self.weights = {
            name: x
            for name, x in graph.constants.items()
            if x.dtype.kind == "f" and name not in fixed
        }
        self._forms = {name: Type(x.dtype, x.shape) for name, x in self.weights.items()}
        constants = {name: x for name, x in graph.constants.items() if name not in self.weights}
        self._graph = dataclasses.replace(graph, constants=constants)
        for n in reversed(range(len(proto.graph.initializer))):
            if proto.graph.initializer[n].name in self.weights:
                del proto.graph.initializer[n]
        self._without_weights = proto.SerializeToString()
        # A shared argument is a hidden one, which can be pinned if it turns out to decide a shape.
        direct = static_names(graph, through_nodes=False, memo={})
        self.shared = [
            each.name
            for name, each in zip(graph.inputs, self._inputs, strict=True)
            if name in direct or (each.dtype.kind != "f" and len(each.shape or ()) < 2)
        ]
        self.__name__ = self.__qualname__ = "model"
        self.__doc__ = str(proto.doc_string or proto.graph.doc_string) or None
        parameters = [Parameter(x.name, Parameter.POSITIONAL_OR_KEYWORD) for x in self._inputs]
        weights = Parameter("weights", Parameter.KEYWORD_ONLY, default=None)
        self.__signature__ = Signature([*parameters, weights])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._without_weights, self._forms, self.weights)

    @functools.cached_property
    def _on_numpy(self) -> Function:
        return LoadedFunction(self).with_options(backend="numpy")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not ACTIVE.get():  # the python backend, for which a model has no code to show
            with python.suspended():
                return self._on_numpy(*args, **kwargs)
        session = current()
        session.outside.pin(self)
        if session.position is None and not session.origin.line:
            session.origin = Location("<ONNX model>", 1, self.__name__, "")
        bound = self.__signature__.bind(*args, **kwargs).arguments
        given = [localised(bound[each.name]) for each in self._inputs]
        for each, x in zip(self._inputs, given, strict=True):
            if each.name in self.shared:
                session.outside.may_pin(blame(x))
        values = [each.taken(x) for each, x in zip(self._inputs, given, strict=True)]
        weights = self._weights(replaced := localised(bound.get("weights")))
        interpreter = Interpreter()

        def run(*inputs: Any) -> list[Any]:
            return interpreter.run(self._graph, ChainMap(weights), {}, *inputs)

        with starting_from(blame(*flatten([given, replaced])[0])):
            outputs = on_any_rows(run, self._inputs, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _weights(self, given: Any) -> dict[str, Any]:
        if not isinstance(given := {} if given is None else given, Mapping):
            raise TypeError("weights must be a dict with some of the keys of the model's weights")
        outside, weights = current().outside, {}
        if problem := self._stranger_in(given) or outside.read(self, _misnamed):
            raise TypeError(problem)
        for name, (dtype, shape) in self._forms.items():
            if name in given:
                x = given[name]
            else:
                outside.may_pin(blame(x := outside.read(self, _weight, name)))
            weights[name] = x = as_tensor(x, dtype, f"the weight {name!r}")
            if shape_of(x) != shape:
                raise MismatchError(f"the weight {name!r} has the shape {shape}, not {shape_of(x)}")
        return weights

    def _stranger_in(self, weights: Mapping[str, Any]) -> str:
        """What is wrong with the names, if anything."""
        if weights.keys() <= self._forms.keys():
            return ""
        name = next(name for name in weights if name not in self._forms)
        return f"weights has {name!r}, which is not among the model's weights"


def _misnamed(model: _Model, _: None) -> str:
    """Read on each call, or else an update under a wrong name would pass unnoticed."""
    if model.weights.keys() == model._forms.keys():
        return ""
    lacking = model._forms.keys() - model.weights.keys()
    return model._stranger_in(model.weights) or f"weights lacks {min(lacking)!r}"


def _weight(model: _Model, name: str) -> Any:
    """As a number, a scalar is compiled in until it is seen to change."""
    x = model.weights[name]
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def _restored(data: bytes, forms: Mapping[str, Type], weights: dict[str, Any]) -> _Model:
    proto = onnx.ModelProto.FromString(data)
    for name, form in forms.items():
        blank = np.zeros(form.sizes, form.dtype)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(blank, name))
    model = _Model(proto, Reader(proto.functions))
    model.weights = weights
    return model
