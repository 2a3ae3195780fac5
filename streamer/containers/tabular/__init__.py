"""The roles of a table's columns, and the conversion of pandas, Arrow and Polars tables to arrays and back."""
