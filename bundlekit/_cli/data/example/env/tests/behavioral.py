"""The heavy layer: what a customer sees, through the command line."""

import json
import subprocess
import sys

from shop.basket import Line


def checkout(tax_percent=0, **voucher):
    goods = [vars(Line("Teapot", 2500))]
    order = {"zone": "home", "tax_percent": tax_percent, "lines": goods, "voucher": {"code": "SPRING", **voucher}}
    command = [sys.executable, "-B", "-m", "shop"]
    done = subprocess.run(command, input=json.dumps(order), capture_output=True, text=True, timeout=10)
    return [" ".join(row.split()) for row in (done.stdout + done.stderr).splitlines()]


def test_receipt_shows_the_voucher():
    assert checkout(percent=20)[1:3] == ["Voucher SPRING -5.00", "Shipping 4.90"]


def test_tax_follows_the_discount():
    assert checkout(tax_percent=10, cents=990)[-1] == "Total with tax 22.00"


def test_shipping_is_always_paid():
    assert checkout(cents=9999)[-1] == "Total with tax 4.90"


def test_minimum_spend_is_exact():
    enough, short = checkout(cents=100, minimum_spend=2500), checkout(cents=100, minimum_spend=2501)
    assert enough[-1] == "Total with tax 28.90" and short[0].startswith("refused:")
