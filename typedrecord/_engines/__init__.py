"""What the adapters of Beam, Spark and Ray share: an engine schedules, and its tasks call these."""
