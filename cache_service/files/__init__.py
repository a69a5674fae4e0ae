"""Reads tables and FAQs as people save them."""
