from typedrecord._schema.layout import bare_field as bare_field
