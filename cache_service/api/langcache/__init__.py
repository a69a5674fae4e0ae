"""Redis LangCache's routes."""
