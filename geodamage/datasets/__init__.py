"""Readers of labelled data, and its splits by place and event."""
