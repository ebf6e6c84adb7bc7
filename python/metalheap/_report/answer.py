"""The sentences that a report leads with: what holds the memory, and what limit that met."""

from dataclasses import dataclass

from metalheap._explain import advice
from metalheap._report.analysis import Analysis
from metalheap._report.holders import UNKNOWN, Share, added_up, main_details, name_of
from metalheap._sizes import format_size
from metalheap._traces.circumstances import Limit, Request

# A size that grows by less than this share of the peak is listed, but is not the answer.
_LEAST_GROWTH = 0.01
_LIMITS = {
    "device": "all that the device had room for",
    "memory_limit": "the memory_limit setting",
    "hard_limit": "the hard limit (the per-process memory fraction, or the high watermark)",
    "spill_limit": "the spill_limit setting",
    "max_buffer_length": "the largest size of one block",
}
_ROLES = {
    "weight": "weights",
    "gradient": "gradients",
    "optimiser state": "optimiser state",
    "activation": "activations",
}


@dataclass(frozen=True)
class Finding:
    sentence: str
    place: str = ""
    fix: str = ""


def answer(analysis: Analysis) -> list[str]:
    sentences = [main_finding(analysis).sentence, _limit_met(analysis)]
    return [sentence for sentence in sentences if sentence]


def main_finding(analysis: Analysis) -> Finding:
    return _growth(analysis) or _peak(analysis)


def _growth(analysis: Analysis) -> Finding | None:
    lines = added_up(analysis.growing_owners, name_of)
    if shared := analysis.circumstances.shared_growth:
        name, size = name_of(analysis.trace.owner(shared[0])), shared[1]
        if all(share.bytes < size for share in lines.values()):
            sentence = (
                f"What {name} makes keeps growing in shared memory: {format_size(size)} by the end."
            )
            return Finding(sentence, name, advice.for_growth(advice.SHARED, ""))
    for name, share in lines.items():
        role, operator, _ = main_details(analysis.growing_owners, name)
        sentence = f"What {name} makes keeps growing: {_blocks(share)} by the end."
        return Finding(sentence, name, _if_it_is_a_leak(analysis, role, operator))
    for size, share in analysis.growing_sizes.items():
        if share.bytes >= _LEAST_GROWTH * analysis.timeline.peak("live"):
            sentence = f"Blocks of {format_size(size)} keep piling up: {_blocks(share)} by the end."
            return Finding(sentence, fix=_if_it_is_a_leak(analysis, "", ""))
    return None


def _if_it_is_a_leak(analysis: Analysis, role: str, operator: str) -> str:
    shows_steps = analysis.trace.in_pass or analysis.circumstances.mark_count
    doubt = " This trace does not show where steps end, so it could also be one large step."
    return advice.for_growth(role, operator) + doubt * (not shows_steps)


def _peak(analysis: Analysis) -> Finding:
    peak = analysis.timeline.peak("live")
    if not peak:
        return Finding("")
    whole = f"the peak of {format_size(peak)}"
    if not analysis.trace.has_history:
        whole = f"the {format_size(peak)} that was live when the snapshot was taken"
    lines = added_up(analysis.owners, name_of)
    lines.pop(UNKNOWN, None)
    if not lines:
        size, share = max(analysis.sizes.items(), key=lambda item: item[1].bytes)
        blocks = "one block" if share.blocks == 1 else f"{share.blocks:,} blocks"
        return Finding(
            f"Of {whole}, {share.bytes / peak:.0%} is in {blocks} of {format_size(size)}."
        )
    name, share = next(iter(lines.items()))
    line = f"the largest holder is {name}, with {_blocks(share)}"
    roles = added_up(analysis.owners, lambda owner: owner.role)
    largest = next(iter(roles))
    fix = advice.for_peak(largest) if largest else ""
    for role, share in roles.items():
        if role in _ROLES:
            sentence = f"Of {whole}, {share.bytes / peak:.0%} is {_ROLES[role]}, and {line}."
            return Finding(sentence, name, fix)
    return Finding(f"Of {whole}, {line}.", name, fix)


def _limit_met(analysis: Analysis) -> str:
    circumstances = analysis.circumstances
    spilled = analysis.timeline.peak("spilled")
    # What a recording met says nothing of a run at another scale.
    if analysis.trace.recorded_by:
        if failure := circumstances.failure:
            outcome = (
                "ran out of memory" if circumstances.final_failure else "failed and was got over"
            )
            more = f", the last of {circumstances.failures:,}" * (circumstances.failures > 1)
            return f"A {_request(analysis, failure)} {outcome}{more}, {_where(failure)}."
        if request := circumstances.first_paged:
            return (
                f"Paging began with a {_request(analysis, request)}, {_where(request)}; up to "
                f"{format_size(spilled)} was paged."
            )
    return f"Up to {format_size(spilled)} is past the limit, and paged." if spilled else ""


def _request(analysis: Analysis, request: Request) -> str:
    name = name_of(analysis.trace.owner(request.owner))
    return f"request for {format_size(request.bytes)}" + f" by {name}" * (name != UNKNOWN)


def _where(request: Request) -> str:
    live = f"with {format_size(request.at.live)} live"
    return f"{live} and a limit of {_limit(request.limit)}" if request.limit else live


def _limit(limit: Limit) -> str:
    source = _LIMITS.get(limit.name)
    return format_size(limit.bytes) + (f", which is {source}" if source else "")


def _blocks(share: Share) -> str:
    return f"{format_size(share.bytes)} in {share.blocks:,} block{'s' * (share.blocks != 1)}"
