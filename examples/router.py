"""A front desk that hands each conversation over to a specialist.

plainloop run "I was charged twice." --agent examples/router.py
"""

import os

from plainloop import Agent
from plainloop.patterns import router

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")

billing = Agent(MODEL, instructions="You handle payments. Be brief.", name="billing")
repairs = Agent(MODEL, instructions="You mend kettles. Be brief.", name="repairs")
desk = router(
    MODEL,
    {"billing": (billing, "Charges and refunds"), "repairs": (repairs, "Broken goods")},
    hand_over=True,
)

if __name__ == "__main__":
    print(desk.run_sync("I was charged twice.").output)
