"""A package, so that benchmarks/courier.py can import the helpers here."""
