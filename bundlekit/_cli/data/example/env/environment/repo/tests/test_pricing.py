import unittest

from shop import pricing
from shop.basket import Line


class Pricing(unittest.TestCase):
    def test_heavy_parcel_costs_double(self):
        self.assertEqual(pricing.shipping([Line("Anvil", 9000, grams=20000)], "europe"), 1980)

    def test_tax_is_charged_on_shipping(self):
        self.assertEqual(pricing.total([Line("Mug", 510)], "home", 10), 1100)
