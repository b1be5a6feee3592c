"""Measures ztfs beside its peers. Run `python -m bench --help` in integration/."""
