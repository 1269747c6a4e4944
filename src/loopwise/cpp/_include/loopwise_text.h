// Messages and logs, which show numbers as Python does.
#ifndef LOOPWISE_TEXT_H
#define LOOPWISE_TEXT_H

#include <charconv>
#include <cstdio>
#include <sstream>

#include "loopwise_views.h"

namespace loopwise {
inline namespace v1 {

template <class Size>
std::string tuple_text(const std::vector<Size>& sizes) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (std::size_t n = 0; n < sizes.size(); ++n) text << (n != 0 ? ", " : "") << sizes[n];
  return "(" + text.str() + (sizes.size() == 1 ? ",)" : ")");
}

template <class Float>
std::string float_text(Float value) {
  if (std::isnan(value)) return "nan";
  const bool is_plain = value == 0 || (std::fabs(value) >= 1e-4 && std::fabs(value) < 1e16);
  const auto form = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[64];
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, value, form).ptr);
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

inline std::string entry_text(const char* address, DType type) {
  if (type.kind == 'b') return *address != 0 ? "True" : "False";
  if (type.kind == 'f') {
    const double value = read_float(address, type.size);
    return type.size == 8 ? float_text(value) : float_text(static_cast<float>(value));
  }
  const auto either = [&](auto as_signed) {
    using Signed = decltype(as_signed);
    return type.kind == 'i' ? std::to_string(read<Signed>(address))
                            : std::to_string(read<std::make_unsigned_t<Signed>>(address));
  };
  if (type.size <= 2) return type.size == 1 ? either(std::int8_t{}) : either(std::int16_t{});
  return type.size == 4 ? either(std::int32_t{}) : either(std::int64_t{});
}

// Its entries in C's order; of many, only those at each end.
inline std::string array_text(const View& view, DType type) {
  if (view.shape.empty()) return entry_text(view.data, type);
  constexpr std::int64_t kEdge = 4;
  const std::int64_t size = size_of(view.shape);
  std::string text = "[";
  for (std::int64_t place = 0; place < size; ++place) {
    if (place == kEdge && size > 2 * kEdge) {
      text += ", ...";
      place = size - kEdge;
    }
    text += (place != 0 ? ", " : "") + entry_text(view.at(place), type);
  }
  return text + "]";
}

template <class Value>
std::string printed(const std::string& format, Value value) {
  const int length = std::max(std::snprintf(nullptr, 0, format.c_str(), value), 0);
  std::string text(static_cast<std::size_t>(length), ' ');
  std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
  return text;
}

// `spec` is empty, or a conversion of printf's without its % and its length.
inline std::string evidence_text(Number number, char type, const std::string& spec) {
  const bool is_float = type == 'f' || type == 'g';
  if (spec.empty()) {
    if (type == 'b') return number.i != 0 ? "True" : "False";
    if (type == 'g') return float_text(static_cast<float>(number.f));
    if (is_float) return float_text(number.f);
    return type == 'u' ? std::to_string(number.u) : std::to_string(number.i);
  }
  if (is_float) return printed("%" + spec, number.f);
  if (std::strchr("eEfFgG", spec.back()) != nullptr) {
    return printed("%" + spec,
                   type == 'u' ? static_cast<double>(number.u) : static_cast<double>(number.i));
  }
  const std::string start = "%" + spec.substr(0, spec.size() - 1) + "ll";
  if (type != 'u') return printed(start + spec.back(), static_cast<long long>(number.i));
  const char letter = spec.back() == 'd' ? 'u' : spec.back();
  return printed(start + letter, static_cast<unsigned long long>(number.u));
}

inline std::string failure_text(const Failure& failure, const Number* evidence) {
  std::string text;
  for (const char* at = failure.message; *at != 0; ++at) {
    if (at[0] == '{' && at[1] != '{') {
      const char* const end = std::strchr(at, '}');
      std::size_t n = 0;
      at = std::from_chars(at + 1, end, n).ptr;
      text += evidence_text(evidence[n], failure.evidence[n], {std::min(at + 1, end), end});
      at = end;
    } else {
      text += *at;
      if ((at[0] == '{' || at[0] == '}') && at[1] == at[0]) ++at;
    }
  }
  return text;
}

// One write, so that the lines of two threads do not mix.
inline void log_arrays(const std::string& heading, const std::vector<Parameter>& parameters,
                       const std::vector<View>& views) {
  std::string text = heading + "\n";
  for (std::size_t n = 0; n < views.size(); ++n) {
    const DType type = describe(parameters[n].dtype);
    text += std::string("  ") + parameters[n].name + ": " + type.name + " " +
            tuple_text(views[n].shape) + " = " + array_text(views[n], type) + "\n";
  }
  std::fputs(text.c_str(), stderr);
}

}  // namespace v1
}  // namespace loopwise

#endif
