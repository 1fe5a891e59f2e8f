from typedrecord._wire.protos.event_pb2 import DATA_CLASS_BLOB_SEQUENCE, HistogramProto, Summary, SummaryMetadata

__all__ = ["DATA_CLASS_BLOB_SEQUENCE", "HistogramProto", "Summary", "SummaryMetadata"]
