from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    name: str
    unit_price: int
    quantity: int = 1
    grams: int = 0
