"""The usual fix for what keeps growing, and for what fills a peak."""

from metalheap import _native

SHARED = "shared memory"

_FOR_A_JOIN = (
    "Each step joins its result to all the earlier ones. Reduce each batch to the figures that you "
    "need, or write it to a file."
)
_FOR_GROWTH = {
    "activation": (
        "Something keeps each step's output, and with it any graph. Keep loss.item() or "
        "output.detach() instead, and run inference under torch.no_grad()."
    ),
    "weight": "Copies of the model are kept. Keep only the latest, or save them to files.",
    "gradient": "Each step's gradients are kept. Keep a summary, such as norm().item(), instead.",
    "optimiser state": "New optimisers are made and the old ones kept. Make one, outside the loop.",
    SHARED: (
        "Batches from a DataLoader's workers are kept, and even a slice keeps its whole batch. "
        "Keep a clone() of just the part that you need."
    ),
}
_FOR_OTHER_GROWTH = (
    "Look for a list, a cache or a hook that keeps what this makes, or a view of it. Bound it, or "
    "keep only the numbers that you need."
)
_FOR_A_PEAK = {
    "activation": (
        "Use a smaller batch and accumulate gradients, or turn on gradient checkpointing. Run "
        "inference under torch.no_grad()."
    ),
    "weight": "Load the model in bfloat16, or quantise it.",
    "gradient": "Train fewer weights, by freezing layers or with LoRA.",
    "optimiser state": "Use a leaner optimiser, such as Adafactor, or train fewer weights.",
}
_FOR_OTHER_PEAKS = "Work on smaller pieces at a time, and delete each tensor once it has been used."


def for_growth(role: str, operator: str) -> str:
    return _FOR_A_JOIN if _native.joins(operator) else _FOR_GROWTH.get(role, _FOR_OTHER_GROWTH)


def for_peak(role: str) -> str:
    return _FOR_A_PEAK.get(role, _FOR_OTHER_PEAKS)
