"""Find which files make a case.

A pattern, a table and a directory are each converted to file records, which give a file's case and
the channel or structure that it contains. Patterns and tables specify their records. For a
directory, `_grouping` generates candidate groupings of its scans, `_matching` assigns the labels to
each, and `_selection` selects the grouping that they match best.
"""
