#include "api/debug/assert.h"
#define FAIL_ASSERTION(message) do { DPRINT(message); ASSERT(false); } while (false)
