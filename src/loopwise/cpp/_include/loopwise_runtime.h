// Runs an exported function over arrays. It knows of no array library.
#ifndef LOOPWISE_RUNTIME_H
#define LOOPWISE_RUNTIME_H

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "loopwise_shapes.h"

namespace loopwise {
inline namespace v1 {

// Runs a job on at most so many threads, each of which takes blocks until none is left.
using Parallel = std::function<void(std::int64_t most, const std::function<void()>& job)>;

struct Settings {
  std::atomic<bool> is_logging{false};
  std::atomic<int> threads{0};  // for `own_threads`; 0 is one for each core
};

inline Parallel own_threads(const Settings& settings) {
  return [&settings](std::int64_t most, const std::function<void()>& job) {
    std::int64_t count = settings.threads;
    if (count <= 0) count = std::thread::hardware_concurrency();
    std::vector<std::thread> helpers;
    try {
      for (std::int64_t n = 1; n < std::min(count, most); ++n) helpers.emplace_back(job);
    } catch (const std::exception&) {  // those that did start do the work
    }
    job();
    for (std::thread& helper : helpers) helper.join();
  };
}

// One call. A binding checks the dtypes, makes this, and then finds memory for the results.
class Call {
 public:
  Call(const Function& function, std::vector<View> arguments, const Settings& settings)
      : function_(function),
        arguments_(std::move(arguments)),
        is_logging_(settings.is_logging),
        shapes_(checked()),
        size_(size_of(shapes_.batch)) {}

  const Shape& result_shape(std::size_t n) const { return shapes_.results[n]; }

  void run(const std::vector<View>& results, const Parallel& parallel) {
    cut_into_blocks();
    for (std::size_t n = 0; n < arguments_.size(); ++n) add_argument(n);
    for (std::size_t n = 0; n < results.size(); ++n) add_result(n, results);
    merge_axes();

    // What looks brief may have long loops, so the clock has the last word.
    if (work() < kWorthThreads) take_blocks(std::chrono::steady_clock::now() + kPatience);
    if (next_ < blocks_) parallel(blocks_ - next_, [this] { take_blocks(kNever); });
    if (error_) std::rethrow_exception(error_);

    for (std::size_t n = 0; n < results.size(); ++n) deliver(n, results[n]);
    if (is_logging_) log_arrays(std::string(function_.name) + " gives", function_.results, results);
  }

 private:
  using Time = std::chrono::steady_clock::time_point;
  static constexpr Time kNever = Time::max();
  static constexpr std::chrono::microseconds kPatience{200};
  static constexpr double kBlockWork = 4e3, kWorthThreads = 1e6;
  static constexpr double kFewestBlocks = 16, kMostBlocks = 1024;
  static constexpr double kMostSums = 64, kMostSumEntries = 1 << 22;

  // An array as the elements see it: its batch dimensions first, and then a packed core.
  struct Operand {
    View view;
    Shape steps;                  // along each axis of the batch
    std::int64_t block_step = 0;  // if each block adds to a copy of its own
  };

  Shapes<std::int64_t> checked() const {
    if (is_logging_) {
      log_arrays(std::string(function_.name) + " takes", function_.arguments, arguments_);
    }
    std::vector<Shape> shapes;
    for (const View& view : arguments_) shapes.push_back(view.shape);
    return {function_, shapes};
  }

  double work() const { return static_cast<double>(size_) * static_cast<double>(function_.cost); }

  bool is_gradient() const { return !function_.gradient_of.empty(); }

  // Whether several elements add to the same entries of a result.
  bool is_sum(std::size_t n) const {
    const std::int64_t core = size_of(function_.results[n].core);
    return is_gradient() && core != 0 && size_of(result_shape(n)) / core < size_;
  }

  // Only sizes decide them, so a sum has the same bits on any number of threads.
  void cut_into_blocks() {
    double most = std::clamp(work() / kBlockWork, kFewestBlocks, kMostBlocks), entries = 0;
    for (std::size_t n = 0; n < function_.results.size(); ++n) {
      if (is_sum(n)) entries += static_cast<double>(size_of(result_shape(n)));
    }
    if (entries != 0) {
      const double room = std::max(kMostSumEntries / entries, 2.0);
      most = std::min({most, kMostSums, work() / entries, room});
    }
    const auto wanted = std::max<std::int64_t>(static_cast<std::int64_t>(most), 1);
    block_size_ = std::max<std::int64_t>((size_ + wanted - 1) / wanted, 1);
    blocks_ = (size_ + block_size_ - 1) / block_size_;
  }

  void add_operand(const View& view, const Parameter& parameter, std::int64_t block_step = 0) {
    const std::size_t rank = view.shape.size() - parameter.core.size();
    Shape steps(shapes_.batch.size());
    for (std::size_t axis = 0; axis < rank && size_of(view.shape) != 0; ++axis) {
      if (view.shape[axis] != 1) steps[steps.size() - rank + axis] = view.strides[axis];
    }
    operands_.push_back({view, steps, block_step});
  }

  void add_argument(std::size_t n) {
    const Parameter& parameter = function_.arguments[n];
    View view = arguments_[n].with_first(parameter.batch);
    if (size_ != 0 && !view.has_packed(parameter.core.size())) {
      for (std::size_t axis = 0; axis + parameter.core.size() < view.shape.size(); ++axis) {
        if (view.strides[axis] == 0) view.shape[axis] = 1;  // what repeats is copied once
      }
      const View copy = memory_.array(view.item, view.shape);
      view.for_each([&](std::int64_t place, const char* entry) {
        std::memcpy(copy.data + place * copy.item, entry, static_cast<std::size_t>(copy.item));
      });
      view = copy;
    }
    add_operand(view, parameter);
  }

  void add_result(std::size_t n, const std::vector<View>& results) {
    const Parameter& parameter = function_.results[n];
    View view = results[n].with_first(parameter.batch);
    const auto overlaps = [&](const View& other) {
      return &other != &results[n] && other.may_overlap(view);
    };
    const std::int64_t item = is_gradient() ? 8 : view.item;
    const bool is_direct = item == view.item && !is_sum(n) && view.has_packed(view.shape.size()) &&
                           std::none_of(arguments_.begin(), arguments_.end(), overlaps) &&
                           std::none_of(results.begin(), results.end(), overlaps);
    std::int64_t bytes = times(size_of(view.shape), item), block_step = 0;
    if (is_sum(n)) {
      block_step = bytes + Arena::kLine;
      bytes = times(block_step, blocks_);
    }
    if (!is_direct) {
      view = View::packed(memory_.take(bytes), item, view.shape);
    } else if (is_gradient() && bytes != 0) {
      std::memset(view.data, 0, static_cast<std::size_t>(bytes));
    }
    add_operand(view, parameter, block_step);
  }

  void deliver(std::size_t n, const View& result) const {
    const Operand& own = operands_[arguments_.size() + n];
    if (own.view.data == result.data) return;
    const std::int64_t copies = own.block_step != 0 ? blocks_ : 1;
    result.with_first(function_.results[n].batch).for_each([&](std::int64_t place, char* entry) {
      const char* const source = own.view.data + place * own.view.item;
      if (is_gradient()) {
        double total = 0;
        for (std::int64_t k = 0; k < copies; ++k) {
          total += read<double>(source + k * own.block_step);
        }
        write_float(entry, result.item, total);
      } else {
        std::memcpy(entry, source, static_cast<std::size_t>(result.item));
      }
    });
  }

  // Makes the rows as long as the strides allow. The last axis is along a row.
  void merge_axes() {
    lengths_ = shapes_.batch;
    lengths_.push_back(1);
    for (Operand& each : operands_) each.steps.push_back(0);
    for (std::size_t inner = lengths_.size() - 1; inner > 0 && size_ != 0; --inner) {
      const std::size_t outer = inner - 1;
      const bool is_single = lengths_[inner] == 1;
      const auto continues = [&](const Operand& each) {
        return each.steps[outer] == each.steps[inner] * lengths_[inner];
      };
      if (is_single || lengths_[outer] == 1 ||
          std::all_of(operands_.begin(), operands_.end(), continues)) {
        const auto dropped = static_cast<std::ptrdiff_t>(is_single ? inner : outer);
        lengths_[is_single ? outer : inner] = lengths_[outer] * lengths_[inner];
        lengths_.erase(lengths_.begin() + dropped);
        for (Operand& each : operands_) each.steps.erase(each.steps.begin() + dropped);
      }
    }
  }

  void take_blocks(Time until) noexcept {
    try {
      Arena own;
      char* scratch = nullptr;
      std::size_t most_evidence = 0;
      for (const Failure& each : function_.failures) {
        most_evidence = std::max(most_evidence, std::strlen(each.evidence));
      }
      std::vector<Number> evidence(most_evidence);
      std::vector<Row::Operand> places(operands_.size());
      for (std::int64_t block; (block = next_++) < blocks_;) {
        if (scratch == nullptr) scratch = own.take(function_.scratch);
        run_block(block, places, scratch, evidence.data());
        if (until != kNever && next_ < blocks_ && std::chrono::steady_clock::now() > until) break;
      }
    } catch (const Error& error) {
      stop_at(error.element);
    } catch (...) {
      stop_at(-1);
    }
  }

  // Every earlier block has been taken, and will finish, so the first failure is the one reported.
  void stop_at(std::int64_t element) {
    next_ = blocks_;
    const std::lock_guard<std::mutex> lock(failing_);
    if (!error_ || element < failed_) {
      error_ = std::current_exception();
      failed_ = element;
    }
  }

  void run_block(std::int64_t block, std::vector<Row::Operand>& places, char* scratch,
                 Number* evidence) const {
    const std::int64_t end = std::min((block + 1) * block_size_, size_), length = lengths_.back();
    for (std::int64_t first = block * block_size_, count; first < end; first += count) {
      count = std::min(length - first % length, end - first);
      for (std::size_t n = 0; n < places.size(); ++n) {
        const Operand& own = operands_[n];
        places[n] = {own.view.data + block * own.block_step, own.steps.back()};
      }
      std::int64_t rest = first;
      for (std::size_t axis = lengths_.size(); axis-- > 0; rest /= lengths_[axis]) {
        const std::int64_t index = rest % lengths_[axis];
        for (std::size_t n = 0; n < places.size(); ++n) {
          places[n].data += index * operands_[n].steps[axis];
        }
      }
      const Row row{places.data(), shapes_.batch.empty() ? -1 : first, count, scratch, evidence};
      if (const Outcome outcome = function_.loop(row); outcome.failure != 0) {
        throw failure(row, outcome, first + outcome.at);
      }
    }
  }

  Error failure(const Row& row, Outcome outcome, std::int64_t element) const {
    const Failure& failed = function_.failures[static_cast<std::size_t>(outcome.failure - 1)];
    std::string text = failure_text(failed, row.evidence);
    text += (text.empty() ? "at " : "\nat ") + std::string(failed.source) + "\nfor element " +
            tuple_text(unravelled(element, shapes_.batch));
    const char* separator = ", where ";
    for (std::size_t n = 0; n + function_.cotangents < arguments_.size(); ++n) {
      const Parameter& parameter = function_.arguments[n];
      const DType type = describe(parameter.dtype);
      const View core = View::packed(row.at<char>(n, outcome.at), type.size, parameter.core);
      text += separator + std::string(parameter.name) + "=" + array_text(core, type);
      separator = ", ";
    }
    return {LOOPWISE_FAILED, failed.kind, text + ".", element};
  }

  const Function& function_;
  const std::vector<View> arguments_;
  const bool is_logging_;
  const Shapes<std::int64_t> shapes_;
  const std::int64_t size_;
  std::int64_t blocks_ = 0, block_size_ = 1;
  Arena memory_;
  std::vector<Operand> operands_;
  Shape lengths_;  // of the batch, once its axes are merged
  std::atomic<std::int64_t> next_{0};
  std::mutex failing_;
  std::exception_ptr error_;
  std::int64_t failed_ = 0;
};

}  // namespace v1
}  // namespace loopwise

#endif
