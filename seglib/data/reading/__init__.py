"""Reading a file or an in-memory table into typed columns. The entry point is `table`.

A `RawTable` (`delimited`, `workbook` or `columnar`) yields untyped fields, `blocks` excludes the
rows that are not data, and `column` converts each column with the parsers in `parsing`.
"""
