"""`python -m benchmarks.queues PRODUCT STEP [ARGUMENT...]` does one step, and prints its result as JSON."""

import importlib
import inspect
import json
import sys

product, step, *arguments = sys.argv[1:]
function = getattr(importlib.import_module(f"benchmarks.queues.with_{product}"), step)
result = function(*map(json.loads, arguments))
if inspect.iscoroutine(result):
    import uvloop  # pgqueuer's own command runs on it, and it is faster than asyncio's loop for the others too.

    result = uvloop.run(result)
print("result", json.dumps(result), flush=True)
