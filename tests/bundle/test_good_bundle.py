def test_example_bundle_passes_without_a_warning(bundle, carrier):
    outcome = bundle.sealed().carried(carrier).verify()
    assert (outcome.verdict, outcome.warnings) == ("pass", set())


def test_envelope_made_without_bundlekit_passes_and_has_the_same_id(bundle, forger):
    forged = forger.sign().verify()
    assert forged.verdict == "pass"
    assert forged.report.bundle.id == bundle.packed().verify().report.bundle.id
