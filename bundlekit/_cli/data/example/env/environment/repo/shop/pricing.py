"""What a basket costs, in whole cents."""

SHIPPING_BY_ZONE = {"home": 490, "europe": 990, "world": 1990}
HEAVY_PARCEL_GRAMS = 5000


def subtotal(lines):
    """The price of the goods alone, before shipping and tax are added."""
    return sum(line.unit_price * line.quantity for line in lines)


def shipping(lines, zone):
    """A flat rate for each zone, doubled when the parcel is heavy."""
    if zone not in SHIPPING_BY_ZONE:
        raise ValueError(f"we do not ship to the zone {zone}")
    weight = sum(line.grams * line.quantity for line in lines)
    rate = SHIPPING_BY_ZONE[zone]
    return rate * 2 if weight > HEAVY_PARCEL_GRAMS else rate


def tax(amount, percent):
    """Tax is rounded half up, once for the whole basket and never line by line."""
    return (amount * percent + 50) // 100


def total(lines, zone, tax_percent):
    """What the customer pays: goods and shipping, with tax charged on both of them."""
    before_tax = subtotal(lines) + shipping(lines, zone)
    return before_tax + tax(before_tax, tax_percent)
