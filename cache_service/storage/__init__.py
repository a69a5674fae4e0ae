"""The ledger and index ports, and their adapters."""
