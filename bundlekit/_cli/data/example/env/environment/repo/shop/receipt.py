from shop import pricing


def row(label, cents):
    return f"{label:<24}{cents / 100:>10.2f}"


def receipt(lines, zone, tax_percent):
    rows = [row(f"{line.quantity} x {line.name}", line.unit_price * line.quantity) for line in lines]
    rows.append(row("Shipping", pricing.shipping(lines, zone)))
    rows.append(row("Total with tax", pricing.total(lines, zone, tax_percent)))
    return "\n".join(rows)
