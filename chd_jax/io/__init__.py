"""Readers that turn files and frames into typed columns, and atomic writes."""
