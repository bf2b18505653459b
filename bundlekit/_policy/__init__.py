"""The buyer's terms: the policy file, key files and attestations."""
