"""Search by a latency table, within limits on latency and memory, and get the best model back."""

import hwnas

scope = {"device": "ascend310", "space": "micro", "input_size": 64}
table = hwnas.table(**scope, classes=3, out="latency.csv")  # Its latency_ms column takes your own timings.
best = hwnas.search(**scope, latency_table=table.path, max_latency_ms=10, max_memory_kib=256, epochs=3, out="run")
print(f"{best.model}: mAP50 {best.map50:.2f} on synthetic data")
print(f"{best.table_latency_ms:.2f} ms, of which the table supplied {best.table_share:.0%}")
