"""The proof of a freed batch: each item gives what the original gave for it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lar.remedies.repair.batch.items import ItemPool, LoadedModel, Outputs, item_of
from lar.remedies.repair.batch.places import Place
from lar.remedies.repairing import Proof, Unproved
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Discrepancy, Tolerance

BATCHES = ([3], [5, 1], [6, 0, 4, 2, 1, 3, 5])
ITEMS = 7
QUANTISED_DB = 30
"""Another order of summing moves a few quantised values by a step."""
EXPORT_AGAIN = "Export the model again with a free batch, from an example of several items."


class Likeness(NamedTuple):
    """How near two results of one item must be."""

    tolerance: Tolerance
    is_quantised: bool
    is_random: bool

    def difference(self, expected: Outputs, actual: Outputs) -> str | None:
        for name, value in expected.items():
            found = Discrepancy(self.tolerance).add(value, actual[name])
            is_excused = self.is_random or (self.is_quantised and found.snr_db > QUANTISED_DB)
            if found.mismatch or not (found.passed or is_excused):
                return f"The output {name}: {found.rows('instead of')[0][1]}."
        return None


@dataclass
class ItemClaim:
    """What a repair says of the model that it has made."""

    batch: int
    """The size at which the original works."""
    pools: Sequence[ItemPool]
    places: Mapping[str, Place]
    """The batch's place in the outputs that have it, and in the `witnesses`."""
    witnesses: Sequence[str]
    """The last inner tensors, for when the outputs are the same for all items, as a label may be."""
    counts: Collection[str]
    """The outputs that tell the batch's size."""
    likeness: Likeness

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof:
        is_telling = self._compare(LoadedModel(before, is_annotated=False), LoadedModel(after))
        if not is_telling and self.witnesses:
            original = LoadedModel(before, is_annotated=False, also=self.witnesses)
            is_telling = self._compare(original, LoadedModel(after, also=self.witnesses))
        if not is_telling:
            raise Unproved(
                "all items give the same outputs, so comparing them could not show a fault",
                "Give real data with --input or --feed.",
            )
        company = "alone" if self.batch == 1 else f"in a batch of {self.batch}"
        subject = "the shapes (the values are random) that" if self.likeness.is_random else "what"
        summary = f"In batches of 1, 2 and 7 different items, each gives {subject} the original gave for it"
        return Proof("original-at-its-batch-size", f"{summary} {company}.")

    def _compare(self, original: LoadedModel, repaired: LoadedModel) -> bool:
        """Raise unless the items agree, and return whether they differ enough to have shown a fault."""
        is_telling = False
        for pool in self.pools:
            expected: list[Outputs] = []
            for start in range(0, ITEMS, self.batch):
                expected += self._items(original, pool, range(start, start + self.batch), "original")
            for items in BATCHES:
                for item, actual in zip(items, self._items(repaired, pool, items, "repaired"), strict=True):
                    if difference := self.likeness.difference(expected[item], actual):
                        message = f"in a batch of {len(items)}, an item does not give what the original gave"
                        raise Unproved(message, difference, EXPORT_AGAIN)
            exact = self.likeness._replace(is_random=False)
            is_telling |= any(exact.difference(expected[0], other) for other in expected[1:])
        return is_telling

    def _items(self, model: LoadedModel, pool: ItemPool, items: Sequence[int], which: str) -> list[Outputs]:
        if (outputs := model(pool.batch(items))) is None:
            reasons = model.error.details if model.error else ()
            raise Unproved(f"the {which} model fails on a batch of {len(items)}", *reasons, EXPORT_AGAIN)
        compared = {name: value for name, value in outputs.items() if name not in self.counts}
        return [
            {name: item_of(value, self.places.get(name), at, len(items)) for name, value in compared.items()}
            for at in range(len(items))
        ]
