"""Narrow a space's supernets to the few that deserve a trial, by the cost model alone."""

from collections import Counter
from collections.abc import Sequence

from hwnas.nas.budgets import Budgets
from hwnas.nas.candidates import Candidate, member_at_budget
from latency.simulator import simulate
from search_spaces.architecture import Architecture


def shortlist(candidates: Sequence[Candidate], budgets: Budgets, count: int) -> list[tuple[Candidate, Architecture]]:
    """Up to `count` candidates, each with a member that uses the budgets.

    Those come first that do the most MACs within the budgets, which predicts a YOLO's accuracy about as well as any
    figure that needs no training (Lazarevich et al. 2023, "YOLOBench"). Each pick halves the merit of the others for
    every trait that they share with it, so that the trials compare different things.
    """
    members = [candidate.architecture(member_at_budget(candidate, budgets)) for candidate in candidates]
    macs = [simulate(member.graph(), budgets.device).macs for member in members]
    taken: Counter[object] = Counter()
    picked: list[int] = []
    for _ in range(min(count, len(candidates))):
        rest = (index for index in range(len(candidates)) if index not in picked)
        picked.append(max(rest, key=lambda i: macs[i] / 2 ** sum(taken[trait] for trait in _traits(candidates[i]))))
        taken.update(_traits(candidates[picked[-1]]))
    return [(candidates[index], members[index]) for index in picked]


def _traits(candidate: Candidate) -> list[object]:
    return [("size", candidate.size), ("block", candidate.layout.block), ("strides", candidate.layout.strides)]
