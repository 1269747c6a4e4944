// From tensors to the runtime, as operators of torch. It includes only the headers that it needs,
// as <torch/extension.h> would take several times as long to compile.
#ifndef LOOPWISE_TORCH_BINDING_H
#define LOOPWISE_TORCH_BINDING_H

#include <ATen/Parallel.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "loopwise_runtime.h"

namespace loopwise {
inline namespace v1 {
namespace tensors {

using Tensors = std::vector<at::Tensor>;

inline at::ScalarType scalar_type(loopwise_dtype dtype) {
  constexpr at::ScalarType all[] = {at::kBool,   at::kChar, at::kShort,  at::kInt,
                                    at::kLong,   at::kByte, at::kUInt16, at::kUInt32,
                                    at::kUInt64, at::kHalf, at::kFloat,  at::kDouble};
  return all[dtype - LOOPWISE_BOOL];
}

inline View view_of(const at::Tensor& x) {
  // Unlike data_ptr, this does not force a lazy copy. Only results are written to.
  View view{static_cast<char*>(const_cast<void*>(x.const_data_ptr())), x.element_size(),
            x.sizes().vec(), x.strides().vec()};
  for (std::int64_t& stride : view.strides) stride *= view.item;
  return view;
}

inline void check_dtypes(const Function& function, const Tensors& arguments) {
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    const Parameter& parameter = function.arguments[n];
    TORCH_CHECK_TYPE(arguments[n].defined(), subject(function, parameter), " is not a tensor");
    const at::ScalarType found = arguments[n].scalar_type();
    if (found != scalar_type(parameter.dtype)) {
      throw wrong_dtype(function, parameter, std::string(c10::getDtypeNames(found).first));
    }
  }
}

inline Tensors on_cpu(const Function& function, const Settings& settings,
                      const Tensors& arguments) {
  std::vector<View> inputs, outputs;
  for (const at::Tensor& x : arguments) {
    const Parameter& parameter = function.arguments[inputs.size()];
    TORCH_CHECK_TYPE(x.is_cpu() && x.layout() == at::kStrided && !x.is_nested(),
                     subject(function, parameter), " must be a dense tensor on the CPU");
    const View& view = inputs.emplace_back(view_of(x));
    const auto start = reinterpret_cast<std::uintptr_t>(x.storage().data());
    TORCH_CHECK_VALUE(x.numel() == 0 || view.extent().second <= start + x.storage().nbytes(),
                      subject(function, parameter), " has had its storage freed or shrunk");
  }
  Call call(function, std::move(inputs), settings);
  Tensors results;
  for (const Parameter& parameter : function.results) {
    results.push_back(at::empty(call.result_shape(results.size()), scalar_type(parameter.dtype)));
    outputs.push_back(view_of(results.back()));
  }
  call.run(outputs, [](std::int64_t most, const std::function<void()>& job) {
    at::parallel_for(0, most, 1, [&](std::int64_t, std::int64_t) { job(); });
  });
  return results;
}

// For torch.compile and torch.export, which only follow shapes.
inline Tensors on_meta(const Function& function, const Settings&, const Tensors& arguments) {
  std::vector<std::vector<c10::SymInt>> given;
  for (const at::Tensor& x : arguments) given.push_back(x.sym_sizes().vec());
  const Shapes<c10::SymInt> shapes(function, given);
  Tensors results;
  for (const Parameter& parameter : function.results) {
    const auto options = at::device(at::kMeta).dtype(scalar_type(parameter.dtype));
    results.push_back(at::empty_symint(shapes.results[results.size()], options));
  }
  return results;
}

[[noreturn]] inline void raise(const Error& error) {
  const std::string kind = error.kind;
  TORCH_CHECK_TYPE(kind != "TypeError", error.what());
  TORCH_CHECK_VALUE(kind != "ValueError", error.what());
  TORCH_CHECK_INDEX(kind != "IndexError", error.what());
  TORCH_CHECK_NOT_IMPLEMENTED(kind != "NotImplementedError", error.what());
  TORCH_CHECK(false, kind == "RuntimeError" ? "" : kind + ": ", error.what());
}

inline Tensors take(torch::jit::Stack& stack, std::size_t count) {
  Tensors taken;
  for (const c10::IValue& value : torch::jit::last(stack, count)) taken.push_back(value.toTensor());
  torch::jit::drop(stack, count);
  return taken;
}

// torch allows an operator no more. One that needs more takes them all in one list.
constexpr std::size_t kMostArguments = 64;

inline Tensors take_arguments(const Function& function, torch::jit::Stack& stack) {
  const std::size_t count = function.arguments.size();
  if (count <= kMostArguments) return take(stack, count);
  const Tensors taken = torch::jit::pop(stack).toTensorVector();
  TORCH_CHECK_TYPE(taken.size() == count, function.name, " takes a list of ", count,
                   " tensors, but got ", taken.size());
  return taken;
}

inline void put(torch::jit::Stack& stack, const Tensors& tensors) {
  stack.insert(stack.end(), tensors.begin(), tensors.end());
}

// The base of an entry point, whose type names its nodes in autograd's graph. `Self` has its
// `function`, its `name` under torch.ops, its `settings`, and its `Reverse` or else void.
template <class Self>
class Operator : public torch::autograd::Function<Self> {
 public:
  static void define(torch::Library& library, const char* schema) {
    library.def(schema);
    implement<&run<on_cpu>>(library, c10::DispatchKey::CompositeExplicitAutograd);
    implement<&run<on_meta>>(library, c10::DispatchKey::Meta);
    implement<&record>(library, c10::DispatchKey::Autograd);
  }

  static Tensors call(const Tensors& arguments) {
    static const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(Self::name, "");
    torch::jit::Stack stack;
    if (arguments.size() > kMostArguments) {
      stack.emplace_back(arguments);
    } else {
      put(stack, arguments);
    }
    handle.callBoxed(stack);
    return take(stack, stack.size());
  }

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList arguments) {
    context->save_for_backward(arguments.vec());
    return unrecorded(arguments.vec());
  }

  static Tensors backward([[maybe_unused]] torch::autograd::AutogradContext* context,
                          [[maybe_unused]] const Tensors& cotangents) {
    using Reverse = typename Self::Reverse;
    if constexpr (std::is_void_v<Reverse>) {
      raise({LOOPWISE_UNSUPPORTED, "NotImplementedError",
             std::string(function().name) + " has no derivative; export lw.grad of the function"});
    } else {
      Tensors arguments = context->get_saved_variables(), gradients(arguments.size());
      for (std::size_t n = 0; n < cotangents.size(); ++n) {
        if (describe(function().results[n].dtype).kind == 'f') arguments.push_back(cotangents[n]);
      }
      const Tensors found = Reverse::call(arguments);
      for (std::size_t n = 0; n < found.size(); ++n) {
        gradients[Reverse::function().gradient_of[n]] = found[n];
      }
      return gradients;
    }
  }

 private:
  static const loopwise::Function& function() { return Self::function(); }

  template <c10::KernelFunction::BoxedKernelFunction* kKernel>
  static void implement(torch::Library& library, c10::DispatchKey key) {
    auto kernel = torch::CppFunction::makeFromBoxedFunction<kKernel>();
    library.impl(Self::name, torch::dispatch(key, std::move(kernel)));
  }

  template <auto kCompute>
  static void run(const c10::OperatorHandle&, torch::jit::Stack* stack) {
    const Tensors arguments = take_arguments(function(), *stack);
    try {
      check_dtypes(function(), arguments);
      put(*stack, kCompute(function(), Self::settings, arguments));
    } catch (const Error& error) {
      raise(error);
    }
  }

  static Tensors unrecorded(const Tensors& arguments) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call(arguments);
  }

  // A tangent goes to `apply` too, which refuses it, so that it is never dropped unseen.
  static void record(const c10::OperatorHandle&, torch::jit::Stack* stack) {
    const Tensors arguments = take_arguments(function(), *stack);
    const auto is_watched = [](const at::Tensor& x) {
      return x.defined() &&
             ((x.requires_grad() && at::GradMode::is_enabled()) || x._fw_grad(0).defined());
    };
    const bool records = std::any_of(arguments.begin(), arguments.end(), is_watched);
    put(*stack, records ? Self::apply(at::TensorList(arguments)) : unrecorded(arguments));
  }
};

}  // namespace tensors
}  // namespace v1
}  // namespace loopwise

#endif
