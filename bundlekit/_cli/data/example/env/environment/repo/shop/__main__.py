import json
import sys

from shop.basket import Line
from shop.receipt import receipt

try:
    order = json.load(sys.stdin)
    lines = [Line(**fields) for fields in order["lines"]]
    print(receipt(lines, order["zone"], order["tax_percent"]))
except ValueError as error:
    sys.exit(f"refused: {error}")
