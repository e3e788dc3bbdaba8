"""Paid trips under way in each zone, by the quarter hour. `trips.csv` is made up, and in the order of its reports."""

import temporal as tp
from temporal import agg, col

trips = tp.intervals("trips", start="pickup", end="dropoff", lateness="15m")
busy = trips.where(col("fare") > 0).group_by("zone").window(tp.Tumbling("15m")).aggregate(trips=agg.count())
