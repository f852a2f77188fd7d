description: DuckDB, Miller and yq, for CSV, JSON and Parquet
needs: [python]
apt: [miller, yq]
