"""The supported vendors. A new one is a file beside this one, and an entry here."""

from dayzero.hardware.ascend import ASCEND
from dayzero.hardware.nvidia import NVIDIA
from dayzero.hardware.vendor import Driver, Vendor

VENDORS = {vendor.name: vendor for vendor in (NVIDIA, ASCEND)}
DEFAULT = NVIDIA
HIDING_VARIABLES = dict(pair for vendor in VENDORS.values() for pair in vendor.hiding_variables)
"""For a container that is to get no cards."""


def vendor_named(name: str | None) -> Vendor:
    """The vendor that an `accelerator` names, or the default if it names none."""
    return VENDORS.get(name or "", DEFAULT)


def find() -> tuple[Vendor, Driver] | None:
    """Open this host's driver. The default vendor is asked last."""
    for vendor in sorted(VENDORS.values(), key=lambda vendor: vendor is DEFAULT):
        if driver := vendor.open_driver():
            return vendor, driver
    return None
