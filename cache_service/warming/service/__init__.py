"""The service's side of warming."""
