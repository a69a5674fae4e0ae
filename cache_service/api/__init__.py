"""The HTTP routes: parse, call the cache, render."""
