"""Eval sets, fitting, threshold selection and reports. All of it runs the real lookup code."""
