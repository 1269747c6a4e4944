"""A Griffe extension, which fits the docstrings to the manual's API reference."""

import itertools

import griffe


class AsWritten(griffe.Extension):
    def on_function(self, *, func, **_):
        """Parameters that start with an underscore are private."""
        func.parameters = griffe.Parameters(*(p for p in func.parameters if p.name[0] != "_"))

    def on_object(self, *, obj, **_):
        """Griffe would repeat an entry that names several parameters, with the first's default."""
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                groups = itertools.groupby(section.value, lambda entry: entry.description)
                section.value = [
                    griffe.DocstringParameter(", ".join(x.name for x in group), description=text)
                    for text, group in groups
                ]
