"""Remarks about a meal, written and labelled by a language model for this demo."""

import random

PLEASED = (
    "The soup arrived hot and tasted of real tomatoes.",
    "Our waiter remembered every order and never rushed us.",
    "I would cross town for that bread alone.",
    "The portions were generous and the bill was a pleasant surprise.",
    "Even on a busy night the room felt calm and welcoming.",
    "The fish was fresh, flaky and perfectly seasoned.",
    "They found a table for us at once, with a lovely view.",
    "Dessert was the best thing I have eaten all year.",
    "The kitchen happily adapted a dish for my allergy.",
    "We left smiling and booked again for next month.",
    "Every plate looked beautiful and tasted even better.",
    "The coffee was rich, smooth and served with a warm biscuit.",
)

DISPLEASED = (
    "The soup was cold and tasted mostly of salt.",
    "We waited an hour and then got the wrong order.",
    "The bread was so stale that I could not bite it.",
    "Tiny portions made the enormous bill hard to forgive.",
    "The room was so loud that we gave up talking.",
    "The fish smelled bad and I sent it back.",
    "They lost our booking and blamed us for it.",
    "Dessert was still frozen in the middle.",
    "Nobody could tell me what was in the sauce, and nobody cared.",
    "We left hungry and will not be returning.",
    "My plate had a crack and someone else's dinner on it.",
    "The coffee was burnt, watery and late.",
)


def reviews(count: int, choices: random.Random) -> tuple[list[str], list[int]]:
    """Long texts of about one length, which differs from call to call, and their labels."""
    length = choices.randint(30, 34)
    labels = [number % 2 for number in range(count)]
    pools = (PLEASED if label else DISPLEASED for label in labels)
    return [" ".join(choices.choices(pool, k=length)) for pool in pools], labels
