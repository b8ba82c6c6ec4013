"""One module for each kind of finding. Each produces `Evidence`, which the aggregator adds up."""
