"""Between TFRecord and the tables that people keep: CSV, TSV, JSON Lines and Parquet."""
