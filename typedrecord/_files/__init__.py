"""Reader, Writer and Dataset: records through files, in order or by number."""
