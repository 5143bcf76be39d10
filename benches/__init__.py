"""Times Waybill beside its peers. Run it with `./x bench`; docs/speed.md has the method."""
