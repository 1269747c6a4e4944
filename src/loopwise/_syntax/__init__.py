"""An interpreter for Python functions, which turns control flow on traced values into a graph.

It runs a function's syntax tree on a mix of concrete and traced values. Statements,
expressions and calls refer to one another, so these modules import each other as modules.
"""
