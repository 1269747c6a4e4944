"""PyTorch as the host.

No one of torch's extension points gives every derivative and also survives tracing, so there are
three layers: `operator` is what graphs record, `autograd` has the rules, and `compiling` gets a
call past Dynamo. Only the last imports Dynamo, which takes seconds.
"""

from loopwise._hosts.torch.host import TorchHost

HOST = TorchHost()
