from click import unstyle

from bundlekit._report.terminal import render


def shown(outcome):
    return unstyle(render(outcome.report))


def test_the_order_in_which_a_buyer_reads(bundle):
    text = shown(bundle.sealed().remove("README.md").verify())
    places = [text.index(part) for part in ("FAIL", "signer", "Checked", "Not checked", "README.md", "sign it again")]
    assert places[0] == 0 and places == sorted(places)


def test_names_and_claims_stay_text(bundle):
    bundle.declare(producer="\x1b[2J\u202eVendor\nPASS", review_policy="审" * 300).sealed()
    claims = render(bundle.verify().report)
    assert "\\x1b[2J\\u202eVendor PASS" in claims and "审" * 100 in claims
    names = render(bundle.write("app/[id]/[bold]x", "1").write("a\x1b]0;title\x07\nPASS", "2").verify().report)
    assert "app/[id]/[bold]x" in names and "a\\x1b]0;title\\x07\\nPASS" in names
    assert "\x1b]" not in names and "\nPASS" not in names


def test_every_error_is_named_and_warnings_are_cut_short(bundle):
    for number in range(20):
        bundle.write(f"many/{number}.txt", str(number))
    bundle.sealed()
    for path in (bundle / "many").iterdir():
        path.chmod(0o755)
    assert "And 12 more" in shown(bundle.verify())
    assert "--strict makes warnings fail" in shown(bundle.verify(strict=True))
    assert shown(bundle.remove("many").verify()).count("tree.file-missing") == 20
