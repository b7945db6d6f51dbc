"""What --check_all says of the cache of a model that is not run token by token."""

from lar import Check, Result, Run
from lar.generation.drivable import NO_DECODER, why_undrivable
from lar.inputs import names


class SingleCall(Check):
    name, title = "check_cache", "Cache check"

    def why_not(self, run: Run) -> str:
        if not any(names.is_cache(port.name) for port in run.model.signature.inputs):
            return NO_DECODER
        return (
            why_undrivable(run.model.path) or "it is run as a single call; add --generate to decode with it"
        )

    def result(self, run: Run) -> Result | None:
        return None
