"""Latency tables: a latency for each layer configuration, from the cost model or from a user's timings."""

from latency.tables.lookup import LatencyTable, TableLatency, table_latency
from latency.tables.reading import read_table

__all__ = ["LatencyTable", "TableLatency", "read_table", "table_latency"]
