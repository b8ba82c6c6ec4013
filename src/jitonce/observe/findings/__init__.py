"""One module for each kind of finding. Each gives clues, which a ledger adds up."""
