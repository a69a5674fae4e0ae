"""The eval sets, as package data. README.md beside this file is their card."""
