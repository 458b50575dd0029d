"""Turns results into text and files. Nothing here prints or writes."""
