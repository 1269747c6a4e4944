"""From a graph to LLVM's text: lowering, lanes, and the runtime that feeds a kernel."""
