"""The light layer: the arithmetic, through the Python interface."""

from shop import pricing
from shop.basket import Line

KETTLES = [Line("Kettle", 1999, quantity=2)]


def priced(**fields):
    from shop.vouchers import Voucher

    return pricing.total(KETTLES, "home", 0, voucher=Voucher(code="TEST", **fields))


def test_no_voucher_changes_nothing():
    assert pricing.total(KETTLES, "home", 0) == 4488


def test_tax_rounds_half_up():
    assert pricing.tax(250, 1) == 3


def test_percent_rounds_down():
    assert priced(percent=10) == 4488 - 399


def test_fixed_amount_comes_off():
    assert priced(cents=500) == 4488 - 500
