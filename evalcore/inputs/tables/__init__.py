"""Tables from CSV, TSV, JSON, JSON Lines, Parquet and XLSX."""
