# requires: tenacity==9.2.1
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

waits = []


@retry(
    retry=retry_if_exception_type(ConnectionError),
    stop=stop_after_attempt(5),
    wait=wait_random_exponential(multiplier=0.005, max=0.02),
    before_sleep=lambda state: waits.append(state.next_action.sleep),
)
def charge():
    if len(waits) < 2:
        raise ConnectionError("The bank is busy")
    return "paid"


def handler(event, context):
    waits.clear()
    return {"same": [charge(), len(waits)], "fresh": [repr(wait) for wait in waits]}
