// Calls the export of `descend` with no Python. It prints what the test holds against loopwise.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "descend_c.h"

#define EXPECT(condition)                                                             \
  if (!(condition)) {                                                                 \
    std::fprintf(stderr, "line %d: %s\n", __LINE__, descend_last_error()->message);   \
    std::exit(1);                                                                     \
  }

static bool says(const char* text) {
  return std::strstr(descend_last_error()->message, text) != nullptr;
}

static double sum(const void* data, int64_t count) {
  double total = 0;
  for (int64_t n = 0; n < count; ++n) total += static_cast<const double*>(data)[n];
  return total;
}

int main() {
  constexpr int64_t size = 20000;
  std::vector<double> entries(3 * size), products(size);
  std::vector<int32_t> slots(size);
  for (size_t n = 0; n < entries.size(); ++n) entries[n] = std::sin(static_cast<double>(n));
  for (size_t n = 0; n < slots.size(); ++n) slots[n] = static_cast<int32_t>(n % 4);
  double tolerance = 0.25, weights[] = {1, 2, 3, 4}, unit = 1;
  const int64_t shape[] = {size, 3}, four = 4, three = 3, none[] = {0, 3}, repeats = 0;
  loopwise_array v{entries.data(), LOOPWISE_FLOAT64, 2, shape, nullptr};
  loopwise_array limit{&tolerance, LOOPWISE_FLOAT64, 0, nullptr, nullptr};
  loopwise_array slot{slots.data(), LOOPWISE_INT32, 1, shape, nullptr};
  loopwise_array table{weights, LOOPWISE_FLOAT64, 1, &four, nullptr};
  loopwise_array product{products.data(), LOOPWISE_FLOAT64, 1, shape, nullptr};

  loopwise_array moved{}, steps{};
  descend_set_threads(3);
  EXPECT(descend_entry(&v, &limit, &slot, &table, &moved, &steps, &product) == LOOPWISE_OK);
  EXPECT(moved.ndim == 2 && moved.shape[0] == size && steps.dtype == LOOPWISE_INT64);
  std::printf("%.17g %.17g\n", sum(moved.data, 3 * size), sum(product.data, size));

  loopwise_array one{&unit, LOOPWISE_FLOAT64, 0, nullptr, nullptr};
  loopwise_array ones{&unit, LOOPWISE_FLOAT64, 1, &three, &repeats}, d[3]{};
  EXPECT(descend_entry_vjp(&v, &limit, &slot, &table, &ones, &one, d, d + 1, d + 2) == LOOPWISE_OK);
  std::printf("%.17g %.17g\n", sum(d[0].data, 3 * size), sum(d[1].data, 1));
  std::printf("%.17g\n", sum(d[2].data, 4));
  for (loopwise_array& each : d) descend_free(&each);

  // A result that overlaps its argument, backwards, and one that is not aligned.
  const int64_t backwards[] = {-24, 8};
  loopwise_array reversed{&entries[3 * size - 3], LOOPWISE_FLOAT64, 2, shape, backwards};
  std::vector<char> bytes(8 * size + 1);
  loopwise_array odd{&bytes[1], LOOPWISE_FLOAT64, 1, shape, nullptr};
  EXPECT(descend_entry(&v, &limit, &slot, &table, &reversed, &steps, &odd) == LOOPWISE_OK);
  EXPECT(std::memcmp(odd.data, product.data, 8 * size) == 0);
  for (int64_t n = 0; n < size; ++n) {
    const double* const expected = static_cast<const double*>(moved.data) + 3 * n;
    EXPECT(std::memcmp(&entries[static_cast<size_t>(3 * (size - 1 - n))], expected, 24) == 0);
  }
  descend_free(&moved);
  descend_free(&steps);

  // Whatever goes wrong, the results that it allocated are given back.
  const auto status = [&](loopwise_array* first, loopwise_array* last) {
    const int found = descend_entry(first, &limit, &slot, &table, &moved, &steps, last);
    EXPECT(found != LOOPWISE_OK && moved.data == nullptr && steps.data == nullptr);
    return found;
  };
  const int64_t negative[] = {-1, 3}, vast[] = {int64_t{1} << 60, 1, 3}, still[] = {0, 0, 8};
  loopwise_array wrong = v;
  wrong.dtype = 99;
  EXPECT(status(&wrong, &product) == LOOPWISE_WRONG_DTYPE && says("'v' has dtype unknown"));
  EXPECT(status(nullptr, &product) == LOOPWISE_WRONG_SHAPE && says("'v' is NULL"));
  wrong = {entries.data(), LOOPWISE_FLOAT64, 2, negative, nullptr};
  EXPECT(status(&wrong, &product) == LOOPWISE_WRONG_SHAPE && says("negative size"));
  wrong = {nullptr, LOOPWISE_FLOAT64, 2, shape, nullptr};
  EXPECT(status(&wrong, &product) == LOOPWISE_WRONG_SHAPE && says("has no data"));
  wrong = {entries.data(), LOOPWISE_FLOAT64, 3, vast, still};
  EXPECT(status(&wrong, &product) == LOOPWISE_NO_MEMORY);
  EXPECT(status(&v, &table) == LOOPWISE_WRONG_SHAPE && says("must have the shape (20000,)"));
  wrong = {&unit, LOOPWISE_FLOAT64, 1, shape, &repeats};
  EXPECT(status(&v, &wrong) == LOOPWISE_WRONG_SHAPE && says("stride of 0"));
  slots[12345] = slots[19000] = 4;
  EXPECT(status(&v, &product) == LOOPWISE_FAILED && descend_last_error()->element == 12345);
  EXPECT(std::string(descend_last_error()->kind) == "IndexError");

  // An empty batch needs no memory, and its gradients are zeros.
  descend_set_logging(1);
  v = {nullptr, LOOPWISE_FLOAT64, 2, none, nullptr};
  slot = {nullptr, LOOPWISE_INT32, 1, none, nullptr};
  loopwise_array empty = v;
  EXPECT(descend_entry_vjp(&v, &limit, &slot, &table, &v, &one, &empty, &limit, &table) == 0);
  EXPECT(tolerance == 0 && sum(weights, 4) == 0);
}
