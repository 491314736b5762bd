"""The messages between the lanes and the workflow's interpreter.

`guest-agent/src/workflow/lanes/link.rs` describes them.
"""

from struct import Struct

ORDER = Struct("<IIIIQQ36s")
RUN, WRITE, REST = range(3)

REPLY = Struct("<IIQQQ")
OPENED, RETURNED, RAISED, WRITTEN, RESTED = range(5)

# No order is longer.
ORDER_BYTES = 64 * 1024
MAX_PAYLOAD_BYTES = 64 << 20
