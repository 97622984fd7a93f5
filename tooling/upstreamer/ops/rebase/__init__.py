"""Move series to another upstream state. Start reading at `run.py`."""
