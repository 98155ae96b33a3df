"""When this process began to read the compiler's code. The package imports this before its other modules."""

import time

TIME = time.time()
