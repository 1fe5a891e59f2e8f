"""A Griffe extension that shows the options which a function declares by `takes_options_of`."""

import griffe


class DeclaredOptions(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        for decorator in func.decorators:
            if decorator.callable_path.endswith(".takes_options_of"):
                target = func.modules_collection[decorator.value.arguments[0].canonical_path]
                options = [p for p in target.parameters if p.kind.value == "keyword-only"]
                func.parameters = griffe.Parameters(*list(func.parameters)[:-1], *options)
