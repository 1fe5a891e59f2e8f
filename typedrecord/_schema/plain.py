from typedrecord._schema.nodes import freeze as freeze
from typedrecord._schema.nodes import thaw as thaw
