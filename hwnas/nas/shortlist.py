"""Narrow a space's supernets to the few that deserve a trial, without any training."""

import math
from collections import Counter
from collections.abc import Sequence

from hwnas.datasets import Sample
from hwnas.nas.budgets import LEAST_USAGE, Budgets
from hwnas.nas.candidates import Candidate, member_at_budget
from hwnas.nas.sizes import visibility
from latency.simulator import simulate
from search_spaces.architecture import Architecture

_CAPACITY_POWER = 0.1
_SAMENESS = 0.97


def shortlist(
    candidates: Sequence[Candidate], budgets: Budgets, samples: Sequence[Sample], count: int
) -> list[tuple[Candidate, Architecture]]:
    """Up to `count` candidates, each with a member that uses the budgets.

    A candidate's merit is how well it shows the objects of `samples`, times a small power of the MACs that its member
    spends on each pixel. Each pick lowers the merit of the others for every trait that they share with it, so that
    the trials compare different things.
    """
    # Even with its costliest activations, a layout that is too small would leave the budgets unused.
    usages = [budgets.usage(candidate.most) for candidate in candidates]
    candidates = [c for c, usage in zip(candidates, usages, strict=True) if usage >= min(LEAST_USAGE, max(usages))]
    members = [candidate.architecture(member_at_budget(candidate, budgets)) for candidate in candidates]
    merits = [_merit(member, budgets, samples) for member in members]
    taken: Counter[object] = Counter()
    picked: list[int] = []
    for _ in range(min(count, len(candidates))):
        rest = (index for index in range(len(candidates)) if index not in picked)
        picked.append(max(rest, key=lambda i: merits[i] * _SAMENESS ** sum(taken[t] for t in _traits(candidates[i]))))
        taken.update(_traits(candidates[picked[-1]]))
    return [(candidates[index], members[index]) for index in picked]


def _merit(member: Architecture, budgets: Budgets, samples: Sequence[Sample]) -> float:
    capacity = simulate(member.graph(), budgets.device).macs / math.prod(member.input_size)
    return visibility(samples, member.input_size, member.layout.strides[0]) * capacity**_CAPACITY_POWER


def _traits(candidate: Candidate) -> list[object]:
    return [("size", candidate.size), ("block", candidate.layout.block), ("strides", candidate.layout.strides)]
