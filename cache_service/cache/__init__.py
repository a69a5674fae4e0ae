"""The driver: it fetches what the rules in `core` need, and carries out what they decide."""
