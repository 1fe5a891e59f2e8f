from typedrecord._records.assembly import is_json_object as is_json_object
