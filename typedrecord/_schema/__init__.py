"""A schema as pure data: its nodes, their layout as features, and its JSON form."""
