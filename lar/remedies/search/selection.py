"""Finding the fastest plan.

Gains interact, and many are too small to win a race alone. So the search starts from all remedies at
once, and races that against itself with each left out, which also measures what each is worth.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lar import stats
from lar.remedies.remedy import Remedy
from lar.remedies.search.declarations import is_less_portable
from lar.remedies.search.heats import Heats
from lar.remedies.search.places import groups_of_places
from lar.remedies.search.versions import Plan, Treatment, Version
from lar.timing.race import MIN_DIFFERENCE, MIN_GAIN

EVERYWHERE = frozenset[str]()
NO_EFFECT, NO_GAIN, SLOWER = "the engine does the same by itself", "no gain was measured", "it is slower"


@dataclass
class RemedySelection:
    """The best plan so far. It is sound to stop at any point."""

    treatment: Treatment
    heats: Heats
    remedies: Sequence[Remedy]
    has_time: Callable[[bool], bool]
    """Says whether another heat may begin, given whether that is only to refine."""
    plan: Plan = field(default_factory=dict)
    gains: dict[Remedy, stats.Estimate] = field(default_factory=dict)
    """The time with each remedy, over that without it."""
    enabled: dict[Remedy, list[Remedy]] = field(default_factory=dict)
    """For each remedy, those that match nowhere without it. Its gain includes theirs."""
    rejected: dict[Remedy, str] = field(default_factory=dict)
    is_complete: bool = True
    """Whether there was time to try each remedy."""
    _idle: list[Remedy] = field(default_factory=list)
    _doubtful: list[Remedy] = field(default_factory=list)

    @property
    def version(self) -> Version:
        return self.treatment.apply(self.plan)

    def take_all(self) -> bool:
        """Add each remedy that matches and has not been tried. Return whether there was one."""
        left = [each for each in self.remedies if each not in self.rejected]
        plan = {each: self.plan.get(each, EVERYWHERE) for each in left}
        matched = self.treatment.apply(plan, self._goes_on).remedies
        new = [each for each in matched if each not in self.plan]
        self.plan = self._with(dict.fromkeys(new, EVERYWHERE))
        return bool(new)

    def keep_only(self, remedies: Sequence[Remedy]) -> None:
        """Give up all other remedies, for want of time."""
        for remedy in self.version.remedies:
            if remedy not in remedies:
                self.rejected[remedy], self.is_complete = "no time was left to verify it", False
        self.remedies = [remedy for remedy in self.remedies if remedy in remedies]
        self.plan = self._with({})

    def leave_each_out(self, *, keeps_idle: bool = True) -> None:
        """Drop the remedies that do not pay, the last first, so that a broad one takes no other's credit.

        One that has no effect may yet bring out the pattern of another, so it waits for `drop_idle`.
        """
        for remedy in reversed(list(self.plan)):
            if remedy in self.gains or remedy in self._idle or remedy not in self.version.remedies:
                continue
            if not self._goes_on():
                return
            version, rival = self.version, self.treatment.apply(self._without(remedy))
            gain = self.heats.ratio(version, rival, remedy.name)
            if gain is None and keeps_idle and remedy.names_a_cause:
                self._idle.append(remedy)
            elif gain and _pays(gain, version, rival):
                self.gains[remedy], self.enabled[remedy] = gain, self._brought_out(remedy)
            else:
                self._reject(remedy, gain)

    def drop_idle(self) -> None:
        """Drop the remedies that had no effect, unless others have come to need them."""
        idle, self._idle = self._idle, []
        if self.heats.come_to_the_same(self.version, self.treatment.apply(self._without(*idle))):
            for remedy in idle:
                self._reject(remedy, None)
        for remedy in (remedy for remedy in idle if remedy in self.plan):
            if needy := self._brought_out(remedy):
                self.enabled[remedy] = needy
                self._idle.append(remedy)
        self.leave_each_out(keeps_idle=False)

    def take_back_small_gains(self) -> None:
        """Restore the remedies whose gain was too slight or lost in noise, if they pay together."""
        doubtful, self._doubtful = self._doubtful, []
        leaning = [remedy for remedy in doubtful if self.gains[remedy].value < 1]
        for group in (leaning, [remedy for remedy in doubtful if remedy not in leaning]):
            is_open = len(group) > 1 or any(_may_be_gain(self.gains[remedy]) for remedy in group)
            if not (is_open and self.has_time(group is not leaning)):
                continue
            plan = self._with(dict.fromkeys(group, EVERYWHERE))
            version, rival = self.treatment.apply(plan), self.version
            gain = self.heats.ratio(version, rival, "the doubtful remedies together")
            if gain and _pays(gain, version, rival):
                self.plan = plan
                for remedy in group:
                    del self.rejected[remedy]
                if len(group) == 1:
                    self.gains[group[0]] = gain

    def choose_places(self) -> None:
        """Try each remedy without some of its places, as it may help in some and hurt in others."""
        for remedy in [each for each, why in self.rejected.items() if why != NO_EFFECT]:
            groups = self._groups(self._with({remedy: EVERYWHERE}), remedy)
            spared = EVERYWHERE.union(*groups)
            for group in groups:
                if gain := self._switch_to(remedy, spared - group):
                    spared -= group
                    self._credit(remedy, gain)
        for remedy in [each for each, spared in self.plan.items() if not spared and each in self.gains]:
            for group in self._groups(self.plan, remedy):
                if gain := self._switch_to(remedy, self.plan[remedy] | group):
                    self._credit(remedy, gain)

    def _goes_on(self) -> bool:
        self.is_complete &= (has_time := self.has_time(False))
        return has_time

    def _brought_out(self, remedy: Remedy) -> list[Remedy]:
        matching = [remedy, *self.treatment.apply(self._without(remedy)).remedies]
        return [other for other in self.version.remedies if other not in matching]

    def _reject(self, remedy: Remedy, gain: stats.Estimate | None) -> None:
        self.plan, self.rejected[remedy] = self._without(remedy), NO_GAIN if gain else NO_EFFECT
        if gain and gain.value > 1 + MIN_GAIN and (gain.is_above(1) or not gain.interval):
            self.rejected[remedy] = SLOWER
        elif gain and (gain.value < 1 or _may_be_gain(gain)):
            self._doubtful.append(remedy)
            self.gains[remedy] = gain

    def _groups(self, plan: Plan, remedy: Remedy) -> list[frozenset[str]]:
        return groups_of_places(self.treatment.apply(plan), remedy) if self.has_time(True) else []

    def _switch_to(self, remedy: Remedy, spared: frozenset[str]) -> stats.Estimate | None:
        """Spare these nodes if that is surely faster, and then return the gain."""
        if not self.has_time(True):
            return None
        plan = self._with({remedy: spared})
        gain = self.heats.ratio(self.treatment.apply(plan), self.version, f"a part of {remedy.name}")
        if not (gain and gain.value < 1 - MIN_GAIN and gain.is_below(1)):
            return None
        self.plan = plan
        return gain

    def _credit(self, remedy: Remedy, gain: stats.Estimate) -> None:
        if self.rejected.pop(remedy, None):
            self.gains[remedy] = gain
        elif earlier := self.gains.get(remedy):
            low, high = earlier.interval or (0, 0)
            inverse = stats.Estimate(1 / earlier.value, earlier.interval and (1 / high, 1 / low))
            self.gains[remedy] = stats.ratio(gain, inverse)

    def _with(self, added: Plan) -> Plan:
        plan = {**self.plan, **added}
        return {remedy: plan[remedy] for remedy in self.remedies if remedy in plan}

    def _without(self, *remedies: Remedy) -> Plan:
        return {other: spared for other, spared in self.plan.items() if other not in remedies}


def _pays(ratio: stats.Estimate, version: Version, rival: Version) -> bool:
    """Return whether a ratio speaks for a version.

    A doubt is in its favour, as a final follows, unless it asks more of the runtime than its rival does.
    """
    pairs = zip(rival.files, version.files, strict=True)
    if ratio.interval and any(is_less_portable(old.proto, new.proto) for old, new in pairs):
        return ratio.value < 1 - MIN_DIFFERENCE and ratio.is_below(1)
    return ratio.value < 1 - MIN_GAIN or (ratio.value < 1 - MIN_DIFFERENCE / 2 and ratio.is_below(1))


def _may_be_gain(ratio: stats.Estimate) -> bool:
    return not ratio.is_above(1 - MIN_GAIN)
