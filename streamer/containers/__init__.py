"""Interprets the structure of tables and labelled arrays, and converts the containers that `fill` accepts to arrays.

Files are read by the same rules. A container's library is imported only when the input is of its type, so it is optional.
"""
