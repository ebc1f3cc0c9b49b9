"""Names of version 0.1; see `released`."""

from dayzero.analysis.released import Quantity, headline, latency, quantity, tail

__all__ = ["Quantity", "headline", "latency", "tail"]

THROUGHPUT = quantity("output_throughput")
REQUEST_RATE = quantity("request_throughput")
ENERGY = quantity("joules_per_output_token")
CACHED = quantity("cached_ratio")
SLO_RATE = quantity("slo_max_rate")
GOODPUT = quantity("request_goodput")
