/* The types that every exported function shares. This is C as well as C++. */
#ifndef LOOPWISE_ARRAY_H
#define LOOPWISE_ARRAY_H

#include <stdint.h>

#ifndef LOOPWISE_EXPORT
#if defined(__GNUC__)
#define LOOPWISE_EXPORT __attribute__((visibility("default")))
#else
#define LOOPWISE_EXPORT
#endif
#endif

enum loopwise_dtype {
  LOOPWISE_BOOL = 1, /* one byte */
  LOOPWISE_INT8,
  LOOPWISE_INT16,
  LOOPWISE_INT32,
  LOOPWISE_INT64,
  LOOPWISE_UINT8,
  LOOPWISE_UINT16,
  LOOPWISE_UINT32,
  LOOPWISE_UINT64,
  LOOPWISE_FLOAT16,
  LOOPWISE_FLOAT32,
  LOOPWISE_FLOAT64
};

enum loopwise_status {
  LOOPWISE_OK = 0,
  LOOPWISE_WRONG_DTYPE,
  LOOPWISE_WRONG_SHAPE,
  LOOPWISE_FAILED, /* an element did */
  LOOPWISE_NO_MEMORY,
  LOOPWISE_UNSUPPORTED /* the function has no reverse derivative */
};

typedef struct loopwise_array {
  void* data; /* the entry whose indices are all 0 */
  int dtype;  /* a loopwise_dtype */
  int ndim;
  const int64_t* shape;
  const int64_t* strides; /* in bytes, of either sign; NULL if packed in C's order */
} loopwise_array;

typedef struct loopwise_error {
  const char* kind; /* the name of the nearest of Python's own exceptions */
  const char* message;
  int64_t element; /* the first that failed, counted in C's order; or -1 */
} loopwise_error;

#endif
