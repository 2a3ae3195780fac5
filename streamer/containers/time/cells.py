"""What the SQL for a table's text cells shares, in files and in memory."""

MISSING_PATTERN = (
    r"|-+|\?|\.|n/?a|<na>|n\.a\.|nan|nat|null|none|nil|missing|nodata|#[a-z/0]+[!?]?|-?1\.#(ind|qnan|inf)0*"
)
"""Matches a missing-value marker in lower case. The last two are spreadsheet errors and the MSVC runtime's NaN."""


def quote_sql(value: object) -> str:
    """Return `value` as an SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"
