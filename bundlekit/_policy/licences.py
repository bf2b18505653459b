"""Whether an SPDX expression can be met with the licences that a buyer accepts."""

import re
from functools import lru_cache

_TOKEN = re.compile(r"[()]|[^\s()]+(?: with [^\s()]+)?")


def accepted_licence(text: str) -> str:
    """One licence of a policy, as `is_acceptable` compares it. Raises ValueError."""
    tokens = _tokens(text)
    if not tokens:
        advice = "Write, say, MIT, Apache-2.0, or LicenseRef-Name for a vendor's own terms"
        raise ValueError(f"`accept.licenses` has {text!r}, which is not an SPDX identifier. {advice}")
    if len(tokens) > 1:
        raise ValueError(f"`accept.licenses` has the expression {text!r}. List each licence by itself")
    return tokens[0]


@lru_cache(maxsize=256)
def is_acceptable(expression: str, accepted: frozenset[str]) -> bool:
    """OR needs one side and AND both, and AND binds tighter. What is not SPDX is never acceptable."""
    tokens = _tokens(expression)
    outer: list[tuple[bool, bool]] = []
    earlier_choice, this_choice = False, bool(tokens)
    for token in tokens:
        if token == "(":
            outer.append((earlier_choice, this_choice))
            earlier_choice, this_choice = False, True
        elif token == ")":
            group = earlier_choice or this_choice
            earlier_choice, this_choice = outer.pop()
            this_choice &= group
        elif token == "or":
            earlier_choice, this_choice = earlier_choice or this_choice, True
        elif token != "and":
            this_choice &= token in accepted
    return earlier_choice or this_choice


def _tokens(expression: str) -> list[str]:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    try:
        return _TOKEN.findall(canonicalize_license_expression(expression).lower())
    except InvalidLicenseExpression:
        return []
