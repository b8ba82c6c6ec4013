"""One module for each thing that can be found. Each gives clues, which a ledger adds up."""
